//! Routes: callers declare the routes that they want, and the provider makes the changes.
//!
//! A `sync` takes its turn, reads the `tables` and the instances that matter, has the pure `plan`
//! decide, and leaves the rest to `writes`.

mod dead_ends;
mod desired;
mod eligibility;
mod forwarding;
mod plan;
mod quota;
mod recheck;
mod sync;
mod tables;
mod turns;
mod writes;

pub(crate) use self::{
    desired::{Claim, DesiredRoutes},
    sync::{RouteCall, RouteState},
    tables::is_lack_of_tables,
};
use crate::cloud::routing::{self, Route, RouteEdit, RouteError, RouteTarget, Routing, Table};
