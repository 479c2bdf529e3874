//! The inventory and budget together, against a fake cloud on a paused clock.

mod fake_cloud;
mod invariants;
mod listings;
mod names;
mod reads;
mod shapes;
