"""How well a model does: sums that sites can add, the scores and intervals that follow, and the small-cell rule."""
