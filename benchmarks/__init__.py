"""Speed and memory beside peers. Each public module is a benchmark, whose `run()` returns its figures."""
