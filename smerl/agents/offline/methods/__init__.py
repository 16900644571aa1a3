"""The offline methods, one to a file."""
