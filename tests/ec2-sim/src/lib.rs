//! An EC2 simulator for tests, the demo and the benchmark.
