//! `RouteService`: callers declare the routes that they want, and the provider makes the changes.
//!
//! A `sync` takes its turn, reads the `tables` and the instances that matter, has the pure `plan`
//! decide, and leaves the rest to `writes`.

mod forwarding;
mod plan;
mod quota;
mod routing;
mod service;
mod sync;
mod tables;
mod turns;
mod wish;
mod writes;

pub use self::routing::{Change, Route, RouteError, Routing, Table, Target};
pub(crate) use self::service::Service;
