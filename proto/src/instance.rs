//! Questions that any user of the contract asks of an instance.

use crate::v1::{Instance, InstanceState};

/// A Node's name up to its first dot.
pub fn short_name(node_name: &str) -> &str {
    node_name
        .split_once('.')
        .map_or(node_name, |(host, _)| host)
}

impl Instance {
    /// Whether a Node of this name belongs to the instance by name.
    pub fn answers_to(&self, node_name: &str) -> bool {
        let short = short_name(node_name);
        self.names.iter().any(|name| name == node_name)
            || self.short_names.iter().any(|name| name == short)
    }

    /// Terminated, or on its way there for good.
    pub fn is_ending(&self) -> bool {
        matches!(
            self.state(),
            InstanceState::ShuttingDown | InstanceState::Terminated
        )
    }

    pub fn is_terminated(&self) -> bool {
        self.state() == InstanceState::Terminated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_matches_any_domain_but_no_longer_host() {
        let instance = Instance {
            names: vec!["10.0.0.5".into()],
            short_names: vec!["node1".into()],
            ..Instance::default()
        };
        for name in ["node1", "node1.corp.example", "10.0.0.5"] {
            assert!(instance.answers_to(name), "{name}");
        }
        for name in ["node10", "node", "10", "10.0.0.50", "a.node1"] {
            assert!(!instance.answers_to(name), "{name}");
        }
    }
}
