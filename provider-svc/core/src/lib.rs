//! The provider, less its clouds: the cloud trait, the budget, the inventory and the gRPC server.

mod authority;
pub mod budget;
mod caller;
pub mod cloud;
pub mod error;
mod fair_queue;
mod inventory;
mod leadership;
mod limits;
mod load_balancers;
mod permissions;
mod provider;
mod routes;
mod scopes;
pub mod server;
mod writes;

pub use self::{provider::Provider, scopes::Scopes};
