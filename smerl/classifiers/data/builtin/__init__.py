"""The built-in problems, and the public data that they are made from."""
