"""The reproduction of training under MORE."""
