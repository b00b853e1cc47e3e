"""The learning problems that a run can be given."""
