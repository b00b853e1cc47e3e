"""From a cine's pixels to masks and to measures over the cardiac cycle."""
