//! Serves a cloud's instances and routes over gRPC, within a budget.

fn main() {}
