//! The account's load balancers at one moment, for a test or for a hook that follows each write.

use std::collections::{BTreeMap, BTreeSet};

use crate::account::Account;
use crate::{CLUSTER_TAG, Ec2, Request, Resource, TargetGroup};

/// The truth, whatever the API shows.
pub struct View<'a>(pub(crate) &'a Account);

pub(crate) type Hook = Box<dyn FnMut(&Request, &View) + Send>;

impl View<'_> {
    pub fn all<T: Resource>(&self) -> Vec<T> {
        let all = T::store(&self.0.stores).all();
        all.map(|it| T::clone(it)).collect()
    }

    pub fn get<T: Resource>(&self, key: &str) -> Option<T> {
        T::store(&self.0.stores).get(key).map(|it| T::clone(it))
    }

    /// By the port of the listener that forwards to each.
    pub fn target_groups_of(&self, nlb: &str) -> BTreeMap<u16, TargetGroup> {
        let nlb = self.0.stores.nlbs.get(nlb);
        (nlb.into_iter().flat_map(|nlb| &nlb.listeners))
            .filter_map(|(port, listener)| Some((*port, self.get(&listener.target_group)?)))
            .collect()
    }

    /// The instances that are registered with it, or with any of its target groups.
    pub fn backends(&self, load_balancer: &str) -> BTreeSet<String> {
        let classic = self.0.stores.classics.get(load_balancer);
        let groups = self.target_groups_of(load_balancer).into_values();
        (groups.flat_map(|group| group.targets))
            .map(|(instance, _)| instance)
            .chain(classic.into_iter().flat_map(|it| it.instances.clone()))
            .collect()
    }

    /// Everything that a Service could leak: load balancers, target groups, groups named `k8s-`,
    /// rules described `kubernetes.io/`, and rules by which a group of the cluster admits another.
    pub fn leftovers(&self) -> Vec<String> {
        let stores = &self.0.stores;
        let mut left = Vec::new();
        left.extend((stores.classics.all()).map(|it| format!("Classic {}", it.name)));
        left.extend((stores.nlbs.all()).map(|it| format!("NLB {}", it.name)));
        left.extend((stores.target_groups.all()).map(|it| format!("target group {}", it.name)));
        for group in stores.groups.all() {
            if group.name.starts_with("k8s-") {
                left.push(format!("security group {}", group.name));
                continue;
            }
            for (rule, description) in &group.ingress {
                let admits_other = rule.source.starts_with("sg-") && rule.source != group.id;
                if description.starts_with("kubernetes.io/")
                    || admits_other && group.tags.contains_key(CLUSTER_TAG)
                {
                    left.push(format!("{rule:?} ({description}) in {}", group.name));
                }
            }
        }
        left
    }
}

impl Ec2 {
    /// `look` must not call the simulator.
    pub fn view<T>(&self, look: impl FnOnce(&View) -> T) -> T {
        look(&View(&self.shared.lock()))
    }

    /// `hook` runs after each write that took effect, before any other request is served. It must
    /// neither call the simulator nor panic.
    pub fn on_write(&self, hook: impl FnMut(&Request, &View) + Send + 'static) {
        self.shared.lock().hooks.push(Box::new(hook));
    }

    pub fn clear_hooks(&self) {
        self.shared.lock().hooks.clear();
    }

    /// See [`View::target_groups_of`].
    pub fn target_groups_of(&self, nlb: &str) -> BTreeMap<u16, TargetGroup> {
        self.view(|view| view.target_groups_of(nlb))
    }

    /// See [`View::backends`].
    pub fn backends(&self, load_balancer: &str) -> BTreeSet<String> {
        self.view(|view| view.backends(load_balancer))
    }

    /// See [`View::leftovers`].
    pub fn leftovers(&self) -> Vec<String> {
        self.view(|view| view.leftovers())
    }
}
