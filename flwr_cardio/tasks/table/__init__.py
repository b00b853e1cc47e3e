"""Classification and regression on clinical tables."""
