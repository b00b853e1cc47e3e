"""What benchmarks alone need: their peers and their stopwatch."""
