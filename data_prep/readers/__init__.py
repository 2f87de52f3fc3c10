"""The one reader, for preparation and inference alike."""
