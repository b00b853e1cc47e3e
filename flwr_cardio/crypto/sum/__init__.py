"""The exact, authenticated, encrypted sum of integer vectors, and the agreement on its key."""
