//! A command line for the provider.

fn main() {}
