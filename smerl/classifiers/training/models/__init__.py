"""Trunks, heads and pretrained encoders."""
