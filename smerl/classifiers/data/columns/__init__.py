"""How each kind of column becomes features."""
