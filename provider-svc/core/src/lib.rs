//! The provider, less its clouds: the cloud trait, the budget, the inventory and the gRPC server.

mod backoff;
pub mod budget;
mod caller;
pub mod cloud;
mod fair_queue;
mod inventory;
mod limits;
mod provider;
pub mod routes;
pub mod server;
pub mod writes;

pub use self::provider::Provider;
