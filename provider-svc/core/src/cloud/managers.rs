//! The tags by which Karpenter, Cluster API and installers mark their instances. A cloud on which
//! they use these calls [`by_tags`] for `Instance.managed_by`.

use std::collections::BTreeMap;

use bulkhead_proto::v1::Manager;

const KOPS_ROLES: [&str; 2] = ["k8s.io/role/control-plane", "k8s.io/role/master"];
/// As the end of a tag that becomes a Node label.
const NODE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
];

pub fn by_tags(tags: &BTreeMap<String, String>) -> Manager {
    let tagged = |test: fn(&str) -> bool| tags.keys().any(|key| test(key));
    if tags.contains_key("karpenter.sh/nodepool") {
        Manager::Karpenter
    } else if tagged(|key| key.starts_with("sigs.k8s.io/cluster-api-provider-")) {
        Manager::ClusterApi
    } else if tagged(|key| {
        KOPS_ROLES.contains(&key) || NODE_ROLES.iter().any(|role| key.ends_with(role))
    }) {
        Manager::ControlPlane
    } else {
        Manager::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_managers_tag_is_known() {
        for (key, manager) in [
            ("Name", Manager::None),
            ("karpenter.sh/nodepool", Manager::Karpenter),
            (
                "sigs.k8s.io/cluster-api-provider-x/role",
                Manager::ClusterApi,
            ),
            ("k8s.io/role/control-plane", Manager::ControlPlane),
            ("p/node-role.kubernetes.io/etcd", Manager::ControlPlane),
        ] {
            assert_eq!(by_tags(&[(key.into(), "1".into())].into()), manager);
        }
    }
}
