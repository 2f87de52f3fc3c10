"""A site's bundle, and its use on new scans."""
