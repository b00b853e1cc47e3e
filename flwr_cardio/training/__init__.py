"""Tasks, the local training loop, and metrics that can be summed across sites."""
