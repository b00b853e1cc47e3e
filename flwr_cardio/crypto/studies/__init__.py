"""Studies stored and sent under packed Paillier."""
