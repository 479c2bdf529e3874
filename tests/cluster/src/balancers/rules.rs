//! Listeners and security groups in nft's language. Packets meet the groups' own rules, so the
//! simulator's opinion of what they allow plays no part.

use std::fmt::Write as _;

use anyhow::Result;
use bulkhead_lab::ec2::{Instance, Rule, SecurityGroup};

use super::Listener;
use crate::internet;

/// The hooks that connections come through: from a machine, and from the router itself.
const ENTRANCES: [&str; 2] = ["prerouting", "output"];

pub(super) fn chains(
    listeners: &[Listener],
    groups: &[SecurityGroup],
    instances: &[Instance],
) -> Result<String> {
    let mut chains = String::new();
    for group in groups {
        let rules = group.ingress.keys();
        let rules = String::from_iter(rules.flat_map(|rule| allow(rule, listeners, instances)));
        writeln!(chains, "chain {} {{\n{rules} }}", group.id)?;
    }
    // What none of `ids` accepts is dropped.
    let guard = |address, ids: &[String]| {
        let known = ids.iter().filter(|id| groups.iter().any(|g| g.id == **id));
        let jumps = String::from_iter(known.map(|id| format!("ip daddr {address} jump {id}\n")));
        format!("{jumps}ip daddr {address} drop\n")
    };

    let [mut doors, mut targets, mut closed, mut sources, mut exits] = <[String; 5]>::default();
    for listener in listeners {
        let (address, forward) = (listener.address, &listener.forward);
        if listener.internal {
            let outside = internet::RANGES.join(", ");
            writeln!(doors, "ip daddr {address} ip saddr {{ {outside} }} drop")?;
        }
        if !listener.security_groups.is_empty() {
            doors += &guard(address, &listener.security_groups);
        }
        writeln!(closed, "ip daddr {address} drop")?;
        // Its health checks.
        writeln!(exits, "ct state new ip saddr {address} goto nodes")?;

        let Some(transport) = listener.transport() else {
            continue;
        };
        let port = forward.port;
        if let Some(choice) = in_turn(listener) {
            let matching = format!("ip daddr {address} {transport} dport {port}");
            writeln!(targets, "{matching} dnat ip to {choice}")?;
        }
        let carried = format!(
            "ct direction original ct original ip daddr {address} \
             meta l4proto {transport} ct original proto-dst {port}"
        );
        if !forward.preserves_client {
            writeln!(sources, "{carried} snat to {address}")?;
        }
        writeln!(exits, "{carried} ct state new goto nodes")?;
        // Only a Classic load balancer cuts the connections of a target that has left.
        if forward.classic {
            let members = forward.members.iter();
            let others = String::from_iter(members.map(|m| format!("ip daddr != {} ", m.address)));
            writeln!(exits, "{carried} {others}drop")?;
        }
    }
    let nodes = instances
        .iter()
        .filter_map(|instance| Some(guard(instance.private_ip()?, &instance.security_groups)));
    let nodes = String::from_iter(nodes);

    write!(
        chains,
        "chain doors {{\n{doors} }}
         chain targets {{\n{targets}{closed} }}
         chain nodes {{\n{nodes} }}
         chain sources {{ type nat hook postrouting priority 100; \n{sources} }}
         chain exits {{ type filter hook postrouting priority 200; \n{exits} }}\n"
    )?;
    for hook in ENTRANCES {
        write!(
            chains,
            "chain doors_{hook} {{ type filter hook {hook} priority -150; ct state new jump doors; }}
             chain targets_{hook} {{ type nat hook {hook} priority -100; jump targets; }}\n"
        )?;
    }
    Ok(chains)
}

/// An expression that gives each target's address and port in turn.
fn in_turn(listener: &Listener) -> Option<String> {
    let targets = listener.targets().into_iter().enumerate();
    let turns = targets.map(|(turn, m)| format!("{turn} : {} . {}", m.address, m.backend.1));
    let turns = Vec::from_iter(turns);
    let (count, map) = (turns.len(), turns.join(", "));
    (count > 0).then(|| format!("numgen inc mod {count} map {{ {map} }}"))
}

/// A line for each source of `rule`. A prefix list has none here.
fn allow(rule: &Rule, listeners: &[Listener], instances: &[Instance]) -> Vec<String> {
    let ports = match &*rule.protocol {
        "-1" => String::new(),
        protocol @ ("tcp" | "udp") => format!("{protocol} dport {}-{}", rule.from, rule.to),
        _ => return Vec::new(),
    };
    let mut sources = Vec::new();
    if let Ok(range) = rule.source.parse::<ipnet::Ipv4Net>() {
        sources.push(format!("ip saddr {range}"));
    }
    for instance in instances {
        if instance.security_groups.contains(&rule.source) {
            sources.extend(instance.private_ip().map(|ip| format!("ip saddr {ip}")));
        }
    }
    for listener in listeners {
        if listener.security_groups.contains(&rule.source) {
            let address = listener.address;
            sources.push(format!("ip saddr {address}"));
            // Its group also vouches for the clients whose addresses it preserves.
            sources.push(format!("ct status dnat ct original ip daddr {address}"));
        }
    }
    let lines = sources
        .iter()
        .map(|from| format!("{from} {ports} accept\n"));
    lines.collect()
}
