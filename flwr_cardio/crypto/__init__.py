"""One primitive, an authenticated encrypted sum of integer vectors, and the keys that it needs."""
