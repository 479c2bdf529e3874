//! The inventory and budget together, against a fake cloud on a paused clock.

mod addresses;
pub(crate) mod fake_cloud;
mod filters;
mod invariants;
mod listings;
mod names;
mod reads;
mod shapes;
