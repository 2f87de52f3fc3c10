"""Files to scans to per-site splits. The only code that reads image formats; it imports no torch."""
