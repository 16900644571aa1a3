"""The built-in supervised methods, in a folder for each family and a file for each paper."""
