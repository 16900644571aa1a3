"""Small image generators, and what is done with them."""
