//! The cloud trait, inventory, batching, budgets and gRPC services.
