//! The demo and the benchmark.

fn main() {}
