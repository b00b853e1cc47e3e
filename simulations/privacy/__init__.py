"""What differential privacy costs, on the phantom and on a real cohort."""
