"""Files to scans to per-site splits. It reads every scan and mask that a user brings, and imports no torch."""
