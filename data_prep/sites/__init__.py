"""From an archive to prepared sites: pair, check, split, write and describe."""
