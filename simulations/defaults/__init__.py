"""The studies behind the product's own choices: its segmenter, its quality control and its classifier's settings."""
