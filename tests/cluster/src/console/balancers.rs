//! The console's commands for load balancers and security groups.

use std::net::SocketAddrV4;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ec2::{Ec2, Rule, SecurityGroup};

use crate::balancers::Listener;
use crate::cloud::Cloud;

pub(super) fn print_listeners(ec2: &Ec2) {
    for listener in Listener::all(ec2) {
        let forward = &listener.forward;
        let kind = if forward.classic {
            "classic"
        } else {
            "network"
        };
        let note = listener.transport().map_or(" (not forwarded)", |_| "");
        println!(
            "{} {kind} {} {} {}{note}",
            forward.dns_name, listener.address, forward.protocol, forward.port
        );
    }
}

pub(super) fn print_targets(cloud: &Cloud, name: &str) -> Result<()> {
    for listener in listeners_of(&cloud.ec2, name)? {
        for member in &listener.forward.members {
            let (id, node_port) = &member.backend;
            let machine = cloud.machines.iter().find(|machine| machine.id == *id);
            let machine = machine.map_or(id, |machine| &machine.name);
            let state = if member.draining {
                "draining".into()
            } else {
                format!("{:?}", member.health).to_lowercase()
            };
            let port = listener.forward.port;
            println!("{machine:27} {state:9} {port}:{node_port}");
        }
    }
    Ok(())
}

pub(super) fn connect(cloud: &mut Cloud, name: &str, port: &str, client: &str) -> Result<()> {
    let listeners = listeners_of(&cloud.ec2, name)?;
    let listener = listeners
        .iter()
        .find(|it| it.forward.port.to_string() == port && it.transport() == Some("tcp"));
    let listener = listener.with_context(|| format!("{name} forwards no TCP on port {port}"))?;
    let server = SocketAddrV4::new(listener.address, listener.forward.port);
    println!("{}", cloud.internet.open(client, server)?.display());
    Ok(())
}

fn listeners_of(ec2: &Ec2, name: &str) -> Result<Vec<Listener>> {
    let mut listeners = Listener::all(ec2);
    listeners.retain(|it| it.forward.dns_name == name || it.forward.load_balancer == name);
    let found = !listeners.is_empty();
    ensure!(found, "`load-balancers` does not list {name}");
    Ok(listeners)
}

/// Each line ends with the name of the group that it admits, or else with its description.
pub(super) fn print_rules(ec2: &Ec2) {
    let groups = ec2.all::<SecurityGroup>();
    for group in &groups {
        for (rule, description) in &group.ingress {
            let source = groups.iter().find(|other| other.id == rule.source);
            let note = source.map_or(description, |source| &source.name);
            println!("{} {} {note}", group.id, words(rule).join(" "));
        }
    }
}

pub(super) fn revoke(ec2: &Ec2, id: &str, given: [&str; 3]) -> Result<()> {
    let group = ec2.get::<SecurityGroup>(id);
    let mut rules = group.into_iter().flat_map(|it| it.ingress.into_keys());
    let rule = rules.find(|rule| words(rule) == given);
    let rule = rule.with_context(|| format!("`rules` does not list {id} {}", given.join(" ")))?;
    ec2.edit::<SecurityGroup>(id, |group| {
        group.ingress.remove(&rule);
    });
    Ok(())
}

/// Its protocol, ports and source.
fn words(rule: &Rule) -> [String; 3] {
    let (protocol, ports) = match &*rule.protocol {
        "-1" => ("all", "all".into()),
        protocol if rule.from == rule.to => (protocol, rule.from.to_string()),
        protocol => (protocol, format!("{}-{}", rule.from, rule.to)),
    };
    [protocol.into(), ports, rule.source.clone()]
}
