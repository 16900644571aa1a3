"""Plain training, with resampling or with a few target labels."""
