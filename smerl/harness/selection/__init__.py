"""Selectors, the probes that answer them, and the evidence for their choice."""
