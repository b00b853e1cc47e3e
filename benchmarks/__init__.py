"""Speed and memory beside peers. Each module here is a benchmark, whose `run()` returns its figures."""
