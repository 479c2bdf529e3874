//! Every controller's policy, as the flags set it.

use std::sync::Arc;

use anyhow::Context as _;

use crate::{
    controllers::{
        cloud_node::CloudNode, cloud_node_lifecycle::Lifecycle, node_ipam::NodeIpam,
        node_labels::NodeLabels, node_termination::NodeTermination, route::Routes,
        service::LoadBalancers, tagging::Tagging,
    },
    facts::Policy,
    flags::Flags,
};

pub struct Lineup {
    pub cloud_node: Arc<CloudNode>,
    pub lifecycle: Arc<Lifecycle>,
    pub routes: Arc<Routes>,
    pub node_ipam: Arc<NodeIpam>,
    pub node_labels: Arc<NodeLabels>,
    pub node_termination: Arc<NodeTermination>,
    pub tagging: Arc<Tagging>,
    pub service: Arc<LoadBalancers>,
}

impl Lineup {
    pub fn new(flags: &Flags) -> Self {
        let grace = flags.missing_instance_grace;
        Self {
            cloud_node: Arc::new(CloudNode),
            lifecycle: Arc::new(Lifecycle { grace }),
            routes: Arc::new(Routes::new(&flags.route)),
            node_ipam: Arc::new(NodeIpam),
            node_labels: Arc::new(flags.node_labels.clone()),
            node_termination: Arc::new(NodeTermination { grace }),
            tagging: Arc::new(Tagging::new(&flags.tagging)),
            service: Arc::new(flags.service.clone()),
        }
    }

    pub fn all(&self) -> [Arc<dyn Policy>; 8] {
        [
            self.cloud_node.clone(),
            self.lifecycle.clone(),
            self.routes.clone(),
            self.node_ipam.clone(),
            self.node_labels.clone(),
            self.node_termination.clone(),
            self.tagging.clone(),
            self.service.clone(),
        ]
    }

    /// Refuses the settings with which a controller that is on could not work.
    pub fn check(&self, flags: &Flags) -> anyhow::Result<()> {
        let cidrs = flags.route.cluster_cidrs();
        for (name, checked) in [
            (self.routes.name(), flags.route.check()),
            (self.node_ipam.name(), NodeIpam::check(cidrs)),
            (self.tagging.name(), self.tagging.check()),
        ] {
            if flags.controllers.includes(name) {
                checked.with_context(|| format!("cannot start {name}"))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_controller_has_a_name_of_its_own_by_which_it_can_be_turned_on() {
        let names = Lineup::new(&Flags::of("").unwrap())
            .all()
            .map(|one| one.name());
        assert_eq!(HashSet::from(names).len(), names.len());
        for name in names {
            let flags = Flags::of(&format!("--controllers={name}")).unwrap();
            let on = names.iter().filter(|one| flags.controllers.includes(one));
            assert_eq!(Vec::from_iter(on), [&name]);
        }
    }
}
