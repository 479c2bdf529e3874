//! The cloud-config's keys for load balancers.

const PROBE_MODE: &str = "ClusterServiceLoadBalancerHealthProbeMode";
const PROBE_PORT: &str = "ClusterServiceSharedLoadBalancerHealthProbePort";
const PROBE_PATH: &str = "ClusterServiceSharedLoadBalancerHealthProbePath";
const KUBE_PROXY_PORT: i32 = 10256;

/// A wrong value stops the Services that it bears on, and not the provider, whose other duties do
/// not depend on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BalancingConfig {
    pub(crate) subnet: Option<String>,
    pub(crate) leave_node_groups: bool,
    pub(crate) classic_group: Option<String>,
    /// NLBs get security groups.
    pub(crate) network_groups: bool,
    /// The port and path of the one health check, in the mode `Shared`.
    pub(crate) shared_probe: Option<(i32, String)>,
    /// The cluster's ID was given under its old key.
    pub(crate) legacy_tag: bool,
    /// What is wrong for both kinds, and for NLBs alone.
    pub(crate) faults: Vec<String>,
    pub(crate) network_faults: Vec<String>,
}

impl BalancingConfig {
    /// `get` gives a key's last value, which is `None` if it has no `=`. `warn` is told of faults.
    pub(super) fn read<'a>(
        get: impl Fn(&str) -> Option<Option<&'a str>>,
        mut warn: impl FnMut(&str, &str),
    ) -> Self {
        let text = |key| get(key).flatten().filter(|text| !text.is_empty());
        let mut config = Self {
            subnet: text("SubnetID").map(str::to_owned),
            classic_group: text("ElbSecurityGroup").map(str::to_owned),
            legacy_tag: text("KubernetesClusterTag").is_some(),
            ..Self::default()
        };
        let mut fault = |key: &str, value: &str, right: &str| {
            let problem = format!("{value:?} is not {right}, so load balancers cannot be changed");
            warn(key, &problem);
            format!("{key}: {problem}")
        };
        let key = "DisableSecurityGroupIngress";
        if let Some(value) = get(key).map(|value| value.unwrap_or("true")) {
            let is = |words: [&str; 4]| words.contains(&&*value.to_lowercase());
            config.leave_node_groups = !value.is_empty() && !is(["false", "no", "off", "0"]);
            if config.leave_node_groups && !is(["true", "yes", "on", "1"]) {
                config.faults.push(fault(key, value, "true or false"));
            }
        }
        let key = "NLBSecurityGroupMode";
        match text(key) {
            None => {}
            Some("Managed") => config.network_groups = true,
            Some(other) => config.network_faults.push(fault(key, other, "Managed")),
        }
        match text(PROBE_MODE) {
            None | Some("ServiceNodePort") => {}
            Some("Shared") => {
                let given = text(PROBE_PORT).unwrap_or("0");
                let port = given.parse::<u16>().unwrap_or_else(|_| {
                    config.faults.push(fault(PROBE_PORT, given, "a port"));
                    0
                });
                let port = if port == 0 {
                    KUBE_PROXY_PORT
                } else {
                    port.into()
                };
                let path = text(PROBE_PATH).unwrap_or("/healthz");
                config.shared_probe = Some((port, path.to_owned()));
            }
            Some(other) => {
                let fault = fault(PROBE_MODE, other, "ServiceNodePort or Shared");
                config.network_faults.push(fault);
            }
        }
        config
    }
}
