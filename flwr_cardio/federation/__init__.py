"""Flower: the encrypted strategy and client mod, and the two apps built from them."""
