"""The benchmarks that have names: where they are, and installing them."""
