"""A run: its assembly, its folder, the life of a site in it, and what it exports."""
