//! Nothing is destroyed, or set for good, on stale or partial knowledge.

mod absence;
mod claimants;
mod frozen_leader;
mod stale_view;

use std::time::Duration;

/// Longer than a drain of a Node without Pods, after which a termination would be sent.
const LONGER_THAN_A_DRAIN: Duration = Duration::from_secs(8);
