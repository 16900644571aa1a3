"""One module for each command: it parses the flags, calls the API and prints."""
