//! Runs the demo, the tests and the benchmark.

fn main() {}
