"""Rare classes, and a class mix that changes."""
