//! A varied set of Services, with the history that a real cluster's have.

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{
    CERTIFICATES, Classic, ELASTIC_IPS, NODE_GROUP, Nlb, Rule, SUBNETS, SecurityGroup, TargetGroup,
};
use bulkhead_lab::{AWS_ANNOTATION_PREFIX, ServiceExt, TestService};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{PORTS, Pace, Site, ZONE_LABEL, node};
use crate::bench::contestant::Contestant;

const RANGES: [&str; 2] = ["198.51.100.0/24", "203.0.113.0/24"];
const TLS_POLICY: &str = "ELBSecurityPolicy-TLS-1-2-2017-01";

/// The contestant builds them, and is left running.
pub async fn build(site: &mut Site<'_>, contestant: Contestant) -> Result<()> {
    let group = |name: &str| {
        site.ec2.add_security_group(name, |group| {
            (group.ingress).insert(Rule::tcp(80, "0.0.0.0/0"), String::new());
        })
    };
    let classics = classics(&group("company-web"), &group("company-extra"));
    site.add(classics.into_iter().chain(nlbs())).await?;
    for another_controllers in [
        TestService::classic("external")
            .aws("type", "external")
            .aws("nlb-target-type", "ip"),
        TestService::classic("classed").class("service.k8s.aws/nlb"),
    ] {
        site.stage
            .cluster
            .create_service(another_controllers)
            .await?;
    }
    site.run(contestant, Pace::Lifted).await?;

    site.stop().await?;
    site.config = "NLBSecurityGroupMode = Managed\n";
    let managed = TestService::nlb("nlb-managed").ports(&PORTS);
    site.add([managed.source_ranges(&RANGES)]).await?;
    let too_late = [
        ("additional-resource-tags", "team=late"),
        ("internal", "true"),
        ("subnets", SUBNETS[0]),
    ];
    annotate(site, "nlb-late", &too_late).await?;
    add_by_hand(site)?;
    site.run(contestant, Pace::Lifted).await
}

fn classics(own_group: &str, extra_group: &str) -> Vec<TestService> {
    let classic = |name| TestService::classic(&format!("classic-{name}"));
    vec![
        classic("plain").ports(&PORTS),
        classic("local").local().source_ranges(&RANGES),
        (classic("tls").ports(&PORTS))
            .aws("ssl-cert", CERTIFICATES[0])
            .aws("ssl-ports", "443")
            .aws("ssl-negotiation-policy", TLS_POLICY)
            .aws("backend-protocol", "http"),
        classic("proxy")
            .aws("proxy-protocol", "*")
            .aws("internal", "true")
            .aws("extra-security-groups", extra_group)
            .aws("target-node-labels", &format!("{ZONE_LABEL}=us-east-1a")),
        classic("tuned")
            .aws("access-log-enabled", "true")
            .aws("access-log-emit-interval", "5")
            .aws("access-log-s3-bucket-name", "logs")
            .aws("access-log-s3-bucket-prefix", "classic")
            .aws("additional-resource-tags", "team=web,bare")
            .aws("connection-draining-enabled", "true")
            .aws("connection-draining-timeout", "30")
            .aws("connection-idle-timeout", "120")
            .aws("cross-zone-load-balancing-enabled", "true")
            .aws("healthcheck-protocol", "HTTP")
            .aws("healthcheck-path", "/ready")
            .aws("healthcheck-interval", "20")
            .aws("healthcheck-timeout", "4")
            .aws("healthcheck-healthy-threshold", "3")
            .aws("healthcheck-unhealthy-threshold", "4"),
        // With a group of its own, the ranges do nothing.
        (classic("own-group").source_ranges(&RANGES))
            .aws("security-groups", own_group)
            .aws("subnets", &SUBNETS[..2].join(",")),
    ]
}

fn nlbs() -> Vec<TestService> {
    let nlb = |name| TestService::nlb(&format!("nlb-{name}"));
    vec![
        nlb("plain").ports(&PORTS),
        nlb("local").local().source_ranges(&RANGES),
        nlb("udp").ports(&[53]).udp().aws("internal", "true"),
        (nlb("tls").ports(&PORTS))
            .aws("ssl-cert", CERTIFICATES[0])
            .aws("ssl-ports", "443")
            .aws("backend-protocol", "ssl"),
        nlb("tuned")
            .aws("access-log-enabled", "true")
            .aws("access-log-s3-bucket-name", "logs")
            .aws("cross-zone-load-balancing-enabled", "true")
            .aws("eip-allocations", &ELASTIC_IPS.join(","))
            .aws("healthcheck-protocol", "http")
            .aws("healthcheck-port", "10256")
            .aws("healthcheck-path", "/healthz")
            .aws("healthcheck-interval", "10")
            .aws("target-group-attributes", "proxy_protocol_v2.enabled=true"),
        // None of these has any effect on an NLB.
        nlb("dead")
            .aws("proxy-protocol", "*")
            .aws("connection-idle-timeout", "120")
            .aws("name", "chosen")
            .aws("scheme", "internal"),
        nlb("late"),
    ]
}

fn name_of(site: &Site, service: &str) -> Result<String> {
    let found = site.served.iter().find(|it| it.name_any() == service);
    Ok(found.context("no such sample")?.load_balancer_name())
}

fn add_by_hand(site: &Site) -> Result<()> {
    let ec2 = &site.ec2;
    let set = |map: &mut bulkhead_lab::ec2::Tags, key: &str, value: &str| {
        map.insert(key.into(), value.into());
    };
    let tls = name_of(site, "nlb-tls")?;
    ec2.edit::<Nlb>(&tls, |nlb| {
        nlb.ip_address_type = "dualstack".into();
        set(&mut nlb.tags, "cost-centre", "42");
        set(&mut nlb.attributes, "zonal_shift.config.enabled", "true");
        nlb.listeners.entry(443).and_modify(|listener| {
            listener.extra_certificates.push(CERTIFICATES[1].into());
            listener.alpn_policy = Some("HTTP2Preferred".into());
            listener.ssl_policy = Some(TLS_POLICY.into());
        });
    });
    for group in ec2.target_groups_of(&name_of(site, "nlb-local")?).values() {
        ec2.edit::<TargetGroup>(&group.name, |group| {
            set(
                &mut group.attributes,
                "deregistration_delay.timeout_seconds",
                "30",
            );
            group.health_check.success_codes = Some("200".into());
            group.health_check.timeout = 3;
        });
    }
    let plain = name_of(site, "classic-plain")?;
    let mut its_group = String::new();
    ec2.edit::<Classic>(&plain, |classic| {
        set(
            &mut classic.attributes,
            "elb.http.desyncmitigationmode",
            "strictest",
        );
        its_group = classic.security_groups[0].clone();
    });
    for (group, rule) in [
        (&*its_group, Rule::tcp(80, "2001:db8::/32")),
        (NODE_GROUP, Rule::tcp(22, "192.0.2.0/24")),
    ] {
        ec2.edit::<SecurityGroup>(group, |it| _ = it.ingress.insert(rule, "by hand".into()));
    }
    Ok(())
}

/// What users do in the life of a Service, and one more Node.
pub async fn edit(site: &Site<'_>) -> Result<()> {
    let cluster = &site.stage.cluster;
    cluster.create(node(&site.ec2.launch())).await?;
    let ports = [80, 8080].map(|port| json!({ "name": format!("port-{port}"), "port": port }));
    for kind in ["classic", "nlb"] {
        let change = async |name: &str, spec: Value| {
            let name = format!("{kind}-{name}");
            cluster.patch_service(&name, json!({ "spec": spec })).await
        };
        change(
            "plain",
            json!({ "ports": ports, "externalTrafficPolicy": "Local" }),
        )
        .await?;
        change(
            "local",
            json!({ "loadBalancerSourceRanges": [RANGES[1], "192.0.2.0/24"] }),
        )
        .await?;
        annotate(
            site,
            &format!("{kind}-tls"),
            &[("ssl-cert", CERTIFICATES[1])],
        )
        .await?;
        annotate(
            site,
            &format!("{kind}-tuned"),
            &[("healthcheck-interval", "30")],
        )
        .await?;
    }
    Ok(())
}

async fn annotate(site: &Site<'_>, service: &str, values: &[(&str, &str)]) -> Result<()> {
    let entry =
        |(name, value): &(&str, &str)| (format!("{AWS_ANNOTATION_PREFIX}{name}"), json!(value));
    let patch = json!({ "metadata": { "annotations": Map::from_iter(values.iter().map(entry)) } });
    site.stage.cluster.patch_service(service, patch).await?;
    Ok(())
}
