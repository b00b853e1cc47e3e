"""Clinical tables as training data: their schema, their rows as numbers, and the hospitals that hold them."""
