"""Shifts at several levels: those that a task offers, and those that a user asks for."""
