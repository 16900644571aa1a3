"""Finding, decoding and scaling images."""
