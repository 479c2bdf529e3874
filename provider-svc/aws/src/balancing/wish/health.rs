//! The health check that a Service asks for.

use crate::{
    balancing::{
        annotations::{self as key, Annotations, quote},
        model::{Health, Kind, Port},
    },
    config::BalancingConfig,
};

pub(super) fn read(from: &mut Annotations, config: &BalancingConfig, ports: &[Port]) -> Health {
    let (spec, is_classic) = (from.spec, from.kind == Kind::Classic);
    let shared = config.shared_probe.as_ref().filter(|_| !spec.local_traffic);
    let backend = from.text(key::BACKEND_PROTOCOL).map(str::to_lowercase);
    let is_secure = is_classic && matches!(backend.as_deref(), Some("https" | "ssl"));
    let (protocol, mut port, mut path) = match shared {
        Some((port, path)) => ("HTTP", Some(*port), &**path),
        None if spec.local_traffic => ("HTTP", Some(spec.health_check_node_port), "/healthz"),
        None if is_secure => ("SSL", None, "/"),
        None => ("TCP", None, "/"),
    };
    if spec.local_traffic && !(1..=65535).contains(&spec.health_check_node_port) {
        let why = "is needed when externalTrafficPolicy is Local";
        from.refuse("spec.healthCheckNodePort", why);
    }
    let mut protocol = protocol.to_owned();
    if shared.is_some() && !is_classic {
        for key in [key::HEALTH_PROTOCOL, key::HEALTH_PORT, key::HEALTH_PATH] {
            if from.has(key) {
                from.warn(
                    key,
                    "has no effect on an NLB, since the probe mode is Shared",
                );
            }
        }
    } else {
        protocol = annotated_protocol(from).unwrap_or(protocol);
        path = from.text(key::HEALTH_PATH).map_or(path, str::trim);
        match from.text(key::HEALTH_PORT).map(str::trim) {
            None => {}
            Some("traffic-port") => port = port.filter(|_| shared.is_some()),
            Some(_) => port = from.number(key::HEALTH_PORT, 1..=65535),
        }
    }
    if !Health::takes_a_path(&protocol) {
        path = "";
        if from.text(key::HEALTH_PATH).is_some() {
            let why = "has no effect unless the health check is HTTP or HTTPS";
            from.warn(key::HEALTH_PATH, why);
        }
    } else if !path.starts_with('/') && from.has(key::HEALTH_PATH) {
        from.refuse(
            key::HEALTH_PATH,
            format!("{} must begin with /", quote(path)),
        );
    }
    let (interval, healthy, unhealthy) = match (is_classic, spec.local_traffic) {
        (true, _) => (10, 2, 6),
        (false, true) => (10, 2, 2),
        (false, false) => (30, 3, 3),
    };
    let first_node_port = ports.first().map(|port| port.node_port);
    let health = Health {
        protocol,
        port: port.or(first_node_port.filter(|_| is_classic)),
        path: path.to_owned(),
        interval: (from.number(key::HEALTH_INTERVAL, 5..=300)).unwrap_or(interval),
        timeout: from.number(key::HEALTH_TIMEOUT, 2..=60).unwrap_or(5),
        healthy: from.number(key::HEALTHY, 2..=10).unwrap_or(healthy),
        unhealthy: from.number(key::UNHEALTHY, 2..=10).unwrap_or(unhealthy),
    };
    let (timeout, interval) = (health.timeout, health.interval);
    if is_classic && timeout >= interval {
        let why =
            format!("the timeout of {timeout} s must be less than the interval of {interval} s");
        match from.text(key::HEALTH_TIMEOUT) {
            Some(_) => from.refuse(key::HEALTH_TIMEOUT, why),
            None => from.refuse(
                key::HEALTH_INTERVAL,
                format!("{why}. Set {}", key::HEALTH_TIMEOUT),
            ),
        }
    }
    health
}

fn annotated_protocol(from: &mut Annotations) -> Option<String> {
    let text = from.text(key::HEALTH_PROTOCOL)?;
    let protocol = text.trim().to_uppercase();
    let known: &[&str] = match from.kind {
        Kind::Classic => &["TCP", "SSL", "HTTP", "HTTPS"],
        Kind::Network => &["TCP", "HTTP", "HTTPS"],
    };
    if !known.contains(&&*protocol) {
        let why = format!("{} is none of {}", quote(text), known.join(", "));
        from.refuse(key::HEALTH_PROTOCOL, why);
    }
    Some(protocol)
}
