//! What the provider says about the machines. Nothing here writes.

mod absence;
mod absence_runs;
mod instances;
mod listing_check;
mod mirror;
mod monitor;
mod planner;
mod recheck;
mod scoped_reads;
mod sync;
mod trimmed;

pub(crate) use self::{
    absence::AbsenceTracker,
    instances::Instances,
    monitor::monitor,
    planner::Planner,
    recheck::Reading,
    scoped_reads::ScopedReads,
    sync::{follow_inventory, keep_rechecking, refresh_every},
};
