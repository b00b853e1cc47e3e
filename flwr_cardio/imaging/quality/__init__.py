"""Quality control by physiology and geometry. No check depends on the training data or on another patient."""
