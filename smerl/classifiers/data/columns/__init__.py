"""Encoding each kind of column as features."""
