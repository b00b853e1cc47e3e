"""Cleaning, correcting and comparing masks."""
