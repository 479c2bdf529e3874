//! Watches Nodes and asks the provider about their machines.

fn main() {}
