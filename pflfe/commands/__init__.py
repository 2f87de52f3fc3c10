"""The commands of `pflfe`. Each imports what it needs when it runs, so that help is instant."""
