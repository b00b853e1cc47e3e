"""What tests, benchmarks and simulations share: synthetic inputs, independent references and running services."""
