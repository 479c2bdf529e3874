//! What each controller decides: facts in, an action or a reason for waiting out. The service, its
//! dry run and `bulkheadctl explain` all call these functions, so they cannot disagree.
//!
//! Internal to Bulkhead: nothing here is a stable API.

pub mod absence;
pub mod controllers;
pub mod explain;
pub mod facts;
#[cfg(any(test, feature = "fixtures"))]
mod fixtures;
pub mod flags;
pub mod lineup;
pub mod model;
mod values;
