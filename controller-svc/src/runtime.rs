//! Queues, workers and back-off, for any key.

mod queue;
mod workers;

pub(crate) use self::{
    queue::{Key, Queue, Turn},
    workers::{Next, Outcome, Tuning, work},
};
