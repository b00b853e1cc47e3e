"""Studies and reproductions, each one command: `python -m simulations.NAME --help`."""
