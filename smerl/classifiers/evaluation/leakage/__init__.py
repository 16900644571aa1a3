"""Keeping training rows out of scores, and out of files that are handed on."""
