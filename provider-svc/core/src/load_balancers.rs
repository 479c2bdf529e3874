//! Load balancers: callers declare Services and Nodes, and the provider makes the changes.
//!
//! A `call` takes a turn for each Service from `turns`, and finds the Nodes' instances for its
//! `roster`. Each Service's pass then puts its `backends` right, and leaves the rest to the cloud.

mod backends;
mod call;
mod converge;
mod overlaps;
mod refusals;
mod request;
mod roster;
#[cfg(test)]
mod tests;
mod turns;

pub(crate) use self::call::{BalancerCall, BalancerState};
