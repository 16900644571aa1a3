"""Dividing rows into training, validation and test, with whatever repeats on one side."""
