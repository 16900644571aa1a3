"""Small image generators: training them, inverting images in them, and using them to train classifiers."""
