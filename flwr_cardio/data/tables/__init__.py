"""Clinical tables: what their cells hold, their schema, their rows as numbers, and the hospitals that hold them."""
