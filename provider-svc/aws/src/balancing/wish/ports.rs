//! The listeners that a Service's ports ask for.

use bulkhead_proto::v1::ServicePort;

use crate::balancing::{
    annotations::{self as key, Annotations, quote},
    model::{Kind, Port},
};

const PORTS: &str = "spec.ports";

pub(super) fn read(from: &mut Annotations) -> Vec<Port> {
    let (given, mut ports) = (&from.spec.ports, Vec::<Port>::new());
    for port in given {
        let number = port.port;
        if !(1..=65535).contains(&number) || !(0..=65535).contains(&port.node_port) {
            from.refuse(
                PORTS,
                format!("port {number} or its node port is out of range"),
            );
        } else if !matches!(
            (protocol(port), from.kind),
            ("TCP", _) | ("UDP", Kind::Network)
        ) {
            let (protocol, kind) = (quote(protocol(port)), from.kind);
            from.refuse(
                PORTS,
                format!("port {number} is {protocol}, which a {kind} lacks"),
            );
        } else if protocol(port) != protocol(&given[0]) {
            from.refuse(PORTS, "TCP and UDP cannot be mixed; use a Service for each");
        } else if ports.iter().any(|earlier| earlier.port == number) {
            from.refuse(PORTS, format!("port {number} is listed twice"));
        } else if port.node_port == 0 {
            from.warn(
                PORTS,
                format!("port {number} has no node port, and so no listener"),
            );
        } else {
            ports.push(listener(from, port));
        }
    }
    if given.iter().all(|port| port.node_port == 0) {
        from.refuse(
            PORTS,
            "no port has a node port, which a load balancer needs",
        );
    }
    from.errors.dedup();
    if let Some(text) = ports.iter().find_map(|port| port.certificate.as_ref()) {
        let arn = text.to_lowercase();
        if !arn.starts_with("arn:") || arn.matches("arn:").count() > 1 {
            let why = format!("{} is not the ARN of one certificate", quote(text));
            from.refuse(key::CERTIFICATE, why);
        }
    }
    report_unused(from, &ports);
    ports
}

fn protocol(port: &ServicePort) -> &str {
    match &*port.protocol {
        "" => "TCP",
        protocol => protocol,
    }
}

fn listener(from: &mut Annotations, port: &ServicePort) -> Port {
    let listed = from.text(key::TLS_PORTS).filter(|list| *list != "*");
    let is_listed = listed.is_none_or(|list| list.split(',').any(|item| names(item, port)));
    let certificate = from.text(key::CERTIFICATE);
    let certificate = certificate.filter(|_| is_listed && protocol(port) == "TCP");
    let backend = from.text(key::BACKEND_PROTOCOL).unwrap_or("tcp");
    let (front, back) = match (from.kind, certificate.is_some(), backend) {
        (Kind::Network, true, "ssl") => ("TLS", "TLS"),
        (Kind::Network, true, _) => ("TLS", "TCP"),
        (Kind::Classic, false, "http") => ("HTTP", "HTTP"),
        (_, false, _) => (protocol(port), protocol(port)),
        (Kind::Classic, true, "tcp") => ("SSL", "TCP"),
        (Kind::Classic, true, "ssl") => ("SSL", "SSL"),
        (Kind::Classic, true, "http") => ("HTTPS", "HTTP"),
        (Kind::Classic, true, "https") => ("HTTPS", "HTTPS"),
        (Kind::Classic, true, other) => {
            let why = format!("{} is not tcp, ssl, http or https", quote(other));
            from.refuse(key::BACKEND_PROTOCOL, why);
            ("SSL", "TCP")
        }
    };
    Port {
        port: port.port,
        protocol: front.to_owned(),
        node_port: port.node_port,
        node_protocol: back.to_owned(),
        certificate: certificate.map(|arn| arn.trim().to_owned()),
    }
}

/// An item is not trimmed, or TLS would begin on a port that upstream left plain.
fn names(item: &str, port: &ServicePort) -> bool {
    item.parse() == Ok(port.port) || (!item.is_empty() && item == port.name)
}

fn report_unused(from: &mut Annotations, ports: &[Port]) {
    let listed = from.text(key::TLS_PORTS).unwrap_or_default().split(',');
    let mut spaced = listed.filter(|item| *item != item.trim() && !item.trim().is_empty());
    if let Some(item) = spaced.next() {
        let why = "matches no port, which therefore has no TLS. Remove the white space";
        from.warn(key::TLS_PORTS, format!("{} {why}", quote(item)));
    } else if ports.iter().all(|port| port.certificate.is_none()) && !ports.is_empty() {
        for key in [key::CERTIFICATE, key::TLS_POLICY] {
            if from.text(key).is_some() {
                from.warn(key, "has no effect, since no port has TLS");
            }
        }
    }
    if let Some(backend) = from.text(key::BACKEND_PROTOCOL) {
        let known: &[&str] = match from.kind {
            Kind::Classic => &["tcp", "ssl", "http", "https"],
            Kind::Network => &["tcp", "ssl", "udp"],
        };
        let is_refused = from
            .errors
            .iter()
            .any(|it| it.field == key::BACKEND_PROTOCOL);
        if !known.contains(&backend) && !is_refused {
            let why = format!("{} has no effect on a {}", quote(backend), from.kind);
            from.warn(key::BACKEND_PROTOCOL, why);
        }
    }
}
