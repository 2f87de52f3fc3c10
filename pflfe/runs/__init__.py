"""A run: its assembly, its folder, a site's steps in it, and what it exports."""
