"""The study's Table 1, from one encrypted sum and before any training."""
