"""The online control methods, one to a file."""
