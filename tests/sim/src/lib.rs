//! The real controllers and the real provider core, two replicas of each, on one thread and a
//! paused clock. A seed decides all that befalls them, and the soak's checker judges each step.
//!
//! Each module imports only those below it.

mod schedule;

mod faults;
mod workload;

mod replicas;

mod api_server;
mod cloud_api;
mod pipe;

mod world;

mod service_rules;

mod cloud;
mod cluster;
mod process;

mod balancers;

mod clock;
mod random;

pub use self::{
    clock::elapsed,
    faults::Fault,
    schedule::{Outcome, run},
    workload::{Episode, ServiceEpisode},
};
