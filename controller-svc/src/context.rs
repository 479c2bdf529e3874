//! What a controller is, and all that it can see and do.

mod controller;
mod departures;
mod driver;
mod per_node;
mod view;

pub(crate) use self::{
    controller::{Context, Controller, Job, JobKey},
    departures::Departures,
    driver::{Driver, Running},
    per_node::{NodeController, NodeNext, PerNode},
    view::View,
};
