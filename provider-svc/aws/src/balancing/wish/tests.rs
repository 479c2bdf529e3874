use bulkhead_proto::v1::ServicePort;

use super::*;
use crate::balancing::{annotations::PREFIX, model::join};

/// `annotations` are `key: value`, parted by `; `.
fn spec(annotations: &str) -> LoadBalancerSpec {
    let port = |name: &str, port| ServicePort {
        name: name.into(),
        protocol: "TCP".into(),
        port,
        node_port: 30000 + port,
    };
    let pairs = annotations.split("; ").filter_map(|it| it.split_once(": "));
    LoadBalancerSpec {
        ports: vec![port("http", 80), port("https", 443)],
        health_check_node_port: 32000,
        annotations: (pairs.map(|(key, value)| (format!("{PREFIX}{key}"), value.into()))).collect(),
        ..LoadBalancerSpec::default()
    }
}

fn wish(spec: &LoadBalancerSpec) -> Wish {
    Wish::new(spec, &BalancingConfig::default())
}

/// The fields of its errors, and of its warnings.
fn complaints(wish: Wish) -> [String; 2] {
    [wish.errors, wish.warnings].map(|problems| {
        assert!(problems.iter().all(|it| it.message.starts_with(&it.field)));
        join(
            problems
                .iter()
                .map(|it| it.field.trim_start_matches(PREFIX)),
        )
    })
}

#[test]
fn protocols_follow_the_certificate_and_the_backends_protocol() {
    for (annotations, expected) in [
        ("", "TCP/TCP, TCP/TCP"),
        ("ssl-cert: arn:a", "SSL/TCP, SSL/TCP"),
        (
            "ssl-cert: arn:a; ssl-ports: https; backend-protocol: http",
            "HTTP/HTTP, HTTPS/HTTP",
        ),
        (
            "ssl-cert: arn:a; ssl-ports: 443; backend-protocol: https",
            "TCP/TCP, HTTPS/HTTPS",
        ),
        (
            "ssl-cert: arn:a; ssl-ports: *; backend-protocol: ssl",
            "SSL/SSL, SSL/SSL",
        ),
        ("ssl-cert: arn:a; ssl-ports: 80, 443", "SSL/TCP, TCP/TCP"),
        (
            "type: nlb; ssl-cert: arn:a; ssl-ports: 443; backend-protocol: http",
            "TCP/TCP, TLS/TCP",
        ),
        (
            "type: nlb; ssl-cert: arn:a; ssl-ports: 443; backend-protocol: ssl",
            "TCP/TCP, TLS/TLS",
        ),
    ] {
        let ports = wish(&spec(annotations)).ports.into_iter();
        let protocols = ports.map(|it| format!("{}/{}", it.protocol, it.node_protocol));
        assert_eq!(join(protocols), expected, "{annotations}");
    }
}

#[test]
fn health_checks_are_upstreams() {
    let own = "healthcheck-protocol: https; healthcheck-port: 81; healthcheck-path: /up";
    let own_on_nlb = format!("type: nlb; {own}");
    for (mode, annotations, expected) in [
        ("cluster", "", "TCP:30080 10 2 6"),
        ("cluster", "backend-protocol: HTTPS", "SSL:30080 10 2 6"),
        (
            "cluster",
            "healthcheck-protocol: http",
            "HTTP:30080/ 10 2 6",
        ),
        ("local", "", "HTTP:32000/healthz 10 2 6"),
        (
            "local",
            "healthcheck-port: traffic-port",
            "HTTP:30080/healthz 10 2 6",
        ),
        (
            "shared",
            "healthcheck-port: traffic-port",
            "HTTP:10256/healthz 10 2 6",
        ),
        ("shared", own, "HTTPS:81/up 10 2 6"),
        ("cluster", "type: nlb", "TCP:traffic-port 30 3 3"),
        ("local", "type: nlb", "HTTP:32000/healthz 10 2 2"),
        (
            "local",
            "type: nlb; healthcheck-protocol: tcp",
            "TCP:32000 10 2 2",
        ),
        ("cluster", &own_on_nlb, "HTTPS:81/up 30 3 3"),
        ("shared", &own_on_nlb, "HTTP:10256/healthz 30 3 3"),
    ] {
        let mut spec = spec(annotations);
        spec.local_traffic = mode == "local";
        let config = BalancingConfig {
            shared_probe: (mode != "cluster").then(|| (10256, "/healthz".into())),
            ..BalancingConfig::default()
        };
        let it = Wish::new(&spec, &config).health;
        let actual = format!(
            "{} {} {} {}",
            it.target(),
            it.interval,
            it.healthy,
            it.unhealthy
        );
        assert_eq!(actual, expected, "{mode}, {annotations}");
    }
}

#[test]
fn a_bad_or_idle_annotation_is_named() {
    for (annotation, kind, is_error) in [
        ("subnets:  ,", "", true),
        ("proxy-protocol: true", "", true),
        ("access-log-enabled: yes", "", true),
        ("connection-idle-timeout: 60s", "", true),
        ("healthcheck-interval: 4", "nlb", true),
        ("healthcheck-port: 99999999999", "", true),
        ("healthcheck-protocol: ssl", "nlb", true),
        ("extra-security-groups: sg-1", "nlb", true),
        ("private-ipv4-addresses: 10.0.1", "nlb", true),
        (
            "target-group-attributes: proxy_protocol_v2.enabled=true",
            "",
            true,
        ),
        (
            "target-group-attributes: proxy_protocol_v2.enabled=True",
            "nlb",
            true,
        ),
        (
            "target-group-attributes: stickiness.enabled=true",
            "nlb",
            true,
        ),
        ("ssl-cert: example.com", "", true),
        ("ssl-cert: arn:a,arn:b", "nlb", true),
        ("healthcheck-path: up; healthcheck-protocol: http", "", true),
        ("healthcheck-interval: 5", "", true),
        ("healthcheck-timeout: 10", "", true),
        (
            "access-log-emit-interval: 10; access-log-enabled: true",
            "",
            true,
        ),
        (
            "connection-draining-timeout: 0; connection-draining-enabled: true",
            "",
            true,
        ),
        ("internal: False", "", false),
        ("ssl-ports: 80, 443", "", false),
        ("ssl-negotiation-policy: any", "", false),
        ("backend-protocol: HTTP", "", false),
        ("healthcheck-path: /up", "nlb", false),
        ("proxy-protocol: true", "nlb", false),
        ("security-groups: sg-1", "nlb", false),
        ("eip-allocations: eipalloc-1", "", false),
        ("nlb-target-type: ip", "nlb", false),
    ] {
        let name = annotation.split_once(':').unwrap().0;
        let expected = if is_error { [name, ""] } else { ["", name] };
        let spec = spec(&format!("type: {kind}; {annotation}"));
        assert_eq!(complaints(wish(&spec)), expected, "{annotation}");
    }
    assert_eq!(complaints(wish(&spec("type: NLB"))), ["", "type"]);
}

#[test]
fn what_aws_cannot_do_is_refused() {
    let refused = |annotations, edit: fn(&mut LoadBalancerSpec)| {
        let mut spec = spec(annotations);
        edit(&mut spec);
        let [errors, _] = complaints(wish(&spec));
        errors
    };
    assert_eq!(
        refused("", |it| it.session_affinity = "ClientIP".into()),
        "spec.sessionAffinity"
    );
    assert_eq!(
        refused("", |it| it.requested_ip = "192.0.2.1".into()),
        "spec.loadBalancerIP"
    );
    assert_eq!(refused("", |it| it.ports.clear()), "spec.ports");
    assert_eq!(
        refused("", |it| it.ports[1].protocol = "UDP".into()),
        "spec.ports"
    );
    assert_eq!(
        refused("type: nlb", |it| it.ports[1].protocol = "UDP".into()),
        "spec.ports"
    );
    assert_eq!(
        refused("type: nlb", |it| it.ports[1].protocol = "SCTP".into()),
        "spec.ports"
    );
    assert_eq!(refused("", |it| it.ports[1].node_port = 0), "");
    assert_eq!(
        refused("", |it| it.source_ranges = vec!["10.0.0.1".into()]),
        RANGES
    );
    assert_eq!(
        refused("", |it| it.source_ranges = vec!["::/0".into()]),
        RANGES
    );
}

#[test]
fn white_space_around_a_value_changes_nothing() {
    let typed = "type: nlb; ssl-cert: arn:a~; healthcheck-interval: ~20~; access-log-enabled: true~; \
                 subnets: ~a,~b,~; additional-resource-tags: a=1,~b~; eip-allocations: c,~d";
    let read = |space| format!("{:?}", wish(&spec(&typed.replace('~', space))));
    for space in [" ", "\n", "\r\n", "\t", "\u{a0}"] {
        assert_eq!(read(space), read(""), "{space:?}");
    }
    let mut spec = spec("");
    spec.source_ranges = vec![" 10.1.2.3/8".into(), "10.0.0.0/8".into(), "fd00::/8".into()];
    assert_eq!(join(wish(&spec).ranges), "10.0.0.0/8");
}

#[test]
fn a_fault_of_the_cloud_config_stops_only_the_kind_that_it_is_for() {
    let config = BalancingConfig {
        network_faults: vec!["NLBSecurityGroupMode".into()],
        ..BalancingConfig::default()
    };
    let errors = |annotations| Wish::new(&spec(annotations), &config).errors.len();
    assert_eq!((errors(""), errors("type: nlb")), (0, 1));
}
