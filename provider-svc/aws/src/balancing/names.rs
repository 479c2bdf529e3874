//! Upstream's names, by which either program finds what the other made.

use aws_lc_rs::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use bulkhead_proto::v1::LoadBalancerSpec;

use super::model::{Health, Port, TargetGroup};

pub(super) const SERVICE_TAG: &str = "kubernetes.io/service-name";
pub(super) const NETWORK_GROUP_DESCRIPTION: &str = "[k8s] Managed SecurityGroup for LoadBalancer";
/// Holds the load balancer's name, on a security group whose own name does not lead to it.
pub(super) const RETIRED_TAG: &str = "bulkhead.internal/retired-from";

#[derive(Clone, Debug)]
pub(super) struct Names {
    pub balancer: String,
    /// `<namespace>/<name>`.
    pub service: String,
    /// How the names of its target groups and of an NLB's security group begin. Other Services'
    /// may too, and so do those that the AWS Load Balancer Controller makes.
    pub prefix: String,
    /// How upstream's earliest releases began a target group's name.
    old_prefix: String,
    /// What every target group's hash begins with.
    target_seed: String,
    /// The first is for the given `--cluster-name`, and the others for what it may have been.
    pub network_groups: [String; 3],
}

pub(super) fn balancer(uid: &str) -> String {
    let characters = uid.chars().filter(|c| *c != '-');
    ['a'].into_iter().chain(characters).take(32).collect()
}

/// Whether a Service with a real UID would give its load balancer this name.
pub(super) fn is_for_a_service(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.bytes().all(|it| it.is_ascii_hexdigit())
}

fn hash(algorithm: &'static Algorithm, text: &str) -> String {
    hex::encode(&digest(algorithm, text.as_bytes()).as_ref()[..5])
}

impl Names {
    pub fn new(cluster_id: &str, spec: &LoadBalancerSpec) -> Self {
        let (namespace, name, uid) = (&spec.namespace, &spec.name, &spec.uid);
        let short = |text: &str| -> String {
            let letters = text.chars().filter(char::is_ascii_alphanumeric);
            letters.take(8).collect()
        };
        let prefix = format!("k8s-{}-{}-", short(namespace), short(name));
        let group = |cluster: &str| {
            let hash = hash(&SHA256, &format!("{cluster}{name}{namespace}{uid}"));
            format!("{prefix}{hash}")
        };
        let service = format!("{namespace}/{name}");
        let old_hash = hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, service.as_bytes()));
        Self {
            balancer: balancer(uid),
            service,
            old_prefix: format!("k8s-tg-{}-", &old_hash[..13]),
            target_seed: format!("{cluster_id}{namespace}{name}"),
            network_groups: [&spec.cluster_name, "kubernetes", cluster_id].map(group),
            prefix,
        }
    }

    pub fn classic_group(&self) -> String {
        format!("k8s-elb-{}", self.balancer)
    }

    pub fn target_group(&self, port: &Port, health: &Health) -> String {
        let (group, health) = (
            (port.node_port, &*port.node_protocol),
            (&*health.protocol, health.interval),
        );
        format!(
            "{}{}",
            self.prefix,
            self.target_hash(port.port, group, health)
        )
    }

    /// Whether a target group's name has a form that is given to the Service's.
    pub fn may_be_ours(&self, name: &str) -> bool {
        let is_hash = |it: &str| it.len() == 10 && it.bytes().all(|it| it.is_ascii_hexdigit());
        name.strip_prefix(&self.prefix).is_some_and(is_hash) || name.starts_with(&self.old_prefix)
    }

    /// The health check's path of a target group that is about to lose its listener, and whose
    /// name does not lead to it. A listing shows no tags.
    pub fn retired_path(&self) -> String {
        format!("/retired-from/{}", self.balancer)
    }

    /// Whether the group is marked as retired, or was named for one of these ports of the Service,
    /// with any health check.
    pub fn lead_to(&self, group: &TargetGroup, ports: &[i32]) -> bool {
        let checks = ["TCP", "HTTP", "HTTPS"]
            .into_iter()
            .flat_map(|protocol| (5..=300).map(move |interval| (protocol, interval)));
        group.health.path == self.retired_path()
            || self.search(group, ports.iter().copied(), checks)
    }

    /// Whether it was named for any port at all, with its present health check or a default one.
    /// That takes up to 200,000 hashes.
    pub fn lead_to_on_any_port(&self, group: &TargetGroup) -> bool {
        let present = (&*group.health.protocol, group.health.interval);
        let defaults = [("TCP", 30), ("HTTP", 10)].into_iter();
        let checks = defaults.filter(|check| *check != present);
        self.search(group, 1..=65535, [present].into_iter().chain(checks))
    }

    fn search<'a>(
        &self,
        group: &TargetGroup,
        ports: impl Iterator<Item = i32> + Clone,
        mut checks: impl Iterator<Item = (&'a str, i32)>,
    ) -> bool {
        let fixed = (group.port, &*group.protocol);
        (group.name.strip_prefix(&self.prefix)).is_some_and(|hash| {
            checks.any(|check| (ports.clone()).any(|it| self.target_hash(it, fixed, check) == hash))
        })
    }

    fn target_hash(
        &self,
        port: i32,
        (node_port, protocol): (i32, &str),
        (check, interval): (&str, i32),
    ) -> String {
        let seed = &self.target_seed;
        let text = format!("{seed}{port}{node_port}{protocol}instance{check}{interval}");
        hash(&SHA1_FOR_LEGACY_USE_ONLY, &text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(name: &str) -> Names {
        let spec = LoadBalancerSpec {
            uid: "3f2b8c1e-7a4d-4e69-9b05-c1d2e3f4a5b6".into(),
            namespace: "ingress-nginx".into(),
            name: name.into(),
            cluster_name: "kubernetes".into(),
            ..LoadBalancerSpec::default()
        };
        Names::new("prod", &spec)
    }

    fn health(protocol: &str, interval: i32) -> Health {
        Health {
            protocol: protocol.into(),
            interval,
            ..Health::default()
        }
    }

    #[test]
    fn they_are_upstreams() {
        let names = names("web-front");
        let port = Port {
            port: 443,
            protocol: "TCP".into(),
            node_port: 30443,
            node_protocol: "TCP".into(),
            certificate: None,
        };
        assert_eq!(names.balancer, "a3f2b8c1e7a4d4e699b05c1d2e3f4a5b");
        assert!(is_for_a_service(&names.balancer));
        assert_eq!(names.network_groups[0], "k8s-ingressn-webfront-02d004a203");
        let group = |health| names.target_group(&port, &health);
        assert_eq!(group(health("TCP", 30)), "k8s-ingressn-webfront-767555a3a5");
        assert_eq!(
            group(health("HTTP", 10)),
            "k8s-ingressn-webfront-f62caa4401"
        );
    }

    #[test]
    fn a_target_group_leads_to_its_own_service_only_though_its_health_check_has_changed() {
        let group = TargetGroup {
            name: "k8s-ingressn-webfront-767555a3a5".into(),
            protocol: "TCP".into(),
            port: 30443,
            health: health("HTTPS", 17),
            ..TargetGroup::default()
        };
        let (own, namesake) = (names("web-front"), names("web-front-2"));
        assert_eq!(own.prefix, namesake.prefix);
        assert!(own.lead_to(&group, &[80, 443]) && !own.lead_to(&group, &[80]));
        assert!(own.lead_to_on_any_port(&group));
        assert!(!namesake.lead_to(&group, &[443]) && !namesake.lead_to_on_any_port(&group));
    }
}
