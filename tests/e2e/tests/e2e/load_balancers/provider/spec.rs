//! Services, as the provider is told of them.

use super::*;

#[derive(Clone)]
pub struct Spec(pub LoadBalancerSpec);

/// A Service with port 80, and with a UID and node ports that no other has.
pub fn classic() -> Spec {
    static MADE: AtomicI32 = AtomicI32::new(0);
    let number = MADE.fetch_add(1, Ordering::Relaxed);
    let spec = LoadBalancerSpec {
        uid: format!("{number:08x}-0000-4000-8000-000000000000"),
        namespace: "default".into(),
        name: format!("web-front-{number}"),
        cluster_name: "kubernetes".into(),
        health_check_node_port: 20000 + number * 10,
        ..LoadBalancerSpec::default()
    };
    Spec(spec).ports(&[(80, 1)])
}

pub fn nlb() -> Spec {
    classic().with("type", "nlb")
}

impl Spec {
    pub fn with(&self, key: &str, value: &str) -> Self {
        self.edit(|it| {
            drop(
                it.annotations
                    .insert(format!("{PREFIX}{key}"), value.into()),
            )
        })
    }

    /// Each port, and which of the Service's nine node ports it has.
    pub fn ports(&self, ports: &[(i32, u16)]) -> Self {
        let port = |&(port, which): &(i32, u16)| ServicePort {
            name: format!("port-{port}"),
            protocol: "TCP".into(),
            port,
            node_port: self.node_port(which).into(),
        };
        self.edit(|it| it.ports = ports.iter().map(port).collect())
    }

    /// The health check's is 0.
    pub fn node_port(&self, which: u16) -> u16 {
        self.0.health_check_node_port as u16 + which
    }

    pub fn ranges(&self, ranges: &[&str]) -> Self {
        self.edit(|it| it.source_ranges = ranges.iter().map(|it| it.to_string()).collect())
    }

    pub fn local(&self) -> Self {
        self.edit(|it| it.local_traffic = true)
    }

    pub fn edit(&self, edit: impl FnOnce(&mut LoadBalancerSpec)) -> Self {
        let mut copy = self.clone();
        edit(&mut copy.0);
        copy
    }

    /// Its load balancer's.
    pub fn name(&self) -> String {
        format!("a{}", &self.0.uid.replace('-', "")[..31])
    }
}

/// Between them they use every write of a creation.
pub fn elaborate() -> [Spec; 2] {
    let common = |spec: Spec| {
        (spec.ports(&[(80, 1), (443, 2)]).local().ranges(&[NEAR]))
            .with("ssl-cert", CERTIFICATES[0])
            .with("ssl-ports", "443")
            .with(
                "ssl-negotiation-policy",
                "ELBSecurityPolicy-TLS-1-2-2017-01",
            )
            .with("cross-zone-load-balancing-enabled", "true")
            .with("additional-resource-tags", "team=web")
    };
    [common(classic()).with("proxy-protocol", "*"), common(nlb())]
}
