"""Shifts that any classifier can meet: corruptions and attacks."""
