"""Commands for the physical models."""
