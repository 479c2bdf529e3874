//! The duty on a paused clock, with the real budget and inventory and a fake cloud.

mod backends;
mod rig;
mod turns;
