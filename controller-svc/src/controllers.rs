//! The list of controllers.

mod cloud_node;
mod cloud_node_lifecycle;
mod node_ipam;
pub(crate) mod node_labels;
pub(crate) mod node_termination;
pub(crate) mod route;
pub(crate) mod tagging;

use std::collections::HashSet;

use anyhow::Context as _;
use prometheus_client::registry::Registry;

use crate::{
    flags::Flags,
    framework::{Registration, Runner, Setup},
};

pub(crate) const ALL: &[Registration] = &[
    cloud_node::REGISTRATION,
    cloud_node_lifecycle::REGISTRATION,
    route::REGISTRATION,
    node_ipam::REGISTRATION,
    node_labels::REGISTRATION,
    node_termination::REGISTRATION,
    tagging::REGISTRATION,
];

pub(crate) fn named(name: &str) -> Option<&'static Registration> {
    let mut all = ALL.iter();
    all.find(|one| one.name == name || one.aliases.contains(&name))
}

/// Builds the controllers that the flags turn on.
pub(crate) fn build(
    list: &[Registration],
    flags: &Flags,
    registry: &mut Registry,
) -> anyhow::Result<Vec<(&'static str, Runner)>> {
    // Two with one name would share a queue's metrics and a place in --controllers.
    let mut taken = HashSet::new();
    for name in list
        .iter()
        .flat_map(|one| one.aliases.iter().chain([&one.name]))
    {
        anyhow::ensure!(taken.insert(name), "two controllers are named {name}");
    }
    let mut setup = Setup { flags, registry };
    let mut built = Vec::new();
    for Registration { name, build, .. } in list {
        if flags.controllers.includes(name) {
            let runner = build(&mut setup).with_context(|| format!("cannot start {name}"))?;
            built.extend(runner.map(|runner| (*name, runner)));
        }
    }
    Ok(built)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_controllers_cannot_share_a_name() {
        let flags = Flags::of("").unwrap();
        let build = |list| build(list, &flags, &mut Registry::default()).map(drop);
        build(ALL).unwrap();
        let alias = Registration {
            name: "another",
            aliases: &["cloud-node"],
            ..cloud_node::REGISTRATION
        };
        let error = build(&[cloud_node::REGISTRATION, alias][..]).unwrap_err();
        assert_eq!(error.to_string(), "two controllers are named cloud-node");
    }
}
