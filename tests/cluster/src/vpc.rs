//! The VPC as a router, which is the seal's own network namespace. Each machine has one link to it,
//! so every packet between two machines meets the route table and the source/destination check.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The machines' gateway, and the address of the API server and the cloud's services.
pub(crate) const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
// As in `files/values.yaml`.
const EC2_PORT: u16 = 8000;
const METADATA_PORT: u16 = 8001;

/// A running instance's interface.
#[derive(Clone, PartialEq)]
pub(crate) struct Interface {
    /// The router's end of the link. The machine's network namespace has the same name.
    pub(crate) link: String,
    pub(crate) address: Ipv4Addr,
    pub(crate) source_dest_check: bool,
    /// Where its own metadata service listens, on the router's loopback.
    pub(crate) metadata_port: u16,
}

pub(crate) struct Vpc {
    ec2_port: u16,
    table: Table,
    /// The link and the address that each destination goes to.
    routes: BTreeMap<String, (String, Ipv4Addr)>,
}

impl Vpc {
    pub(crate) fn new(ec2_port: u16) -> Result<Self> {
        ip(&[], &format!("address add {ROUTER}/32 dev lo"))?;
        Ok(Self {
            ec2_port,
            table: Table::new("vpc"),
            routes: BTreeMap::new(),
        })
    }

    /// Makes a machine's network namespace and its link.
    pub(crate) fn plug(&self, link: &str, address: Ipv4Addr) -> Result<()> {
        let router = format!(
            "netns add {link}
             link add {link} type veth peer name eth0 netns {link}
             link set {link} up
             route add {address} dev {link}"
        );
        let machine = format!(
            "link set lo up
             address add {address}/32 dev eth0
             link set eth0 up
             route add default via {ROUTER} dev eth0 onlink"
        );
        ip(&[], &router)?;
        ip(&["-netns", link], &machine)
    }

    pub(crate) fn unplug(&mut self, link: &str) -> Result<()> {
        // The kernel drops a link's routes with it.
        self.routes.retain(|_, (other, _)| other != link);
        ip(&[], &format!("link delete {link}\nnetns delete {link}"))
    }

    /// Changes what differs from the last call.
    pub(crate) fn program(
        &mut self,
        interfaces: &[Interface],
        routes: &[(String, &Interface)],
    ) -> Result<()> {
        self.table.load(self.chains_for(interfaces)?)?;
        let routes = routes
            .iter()
            .map(|(destination, to)| (destination.clone(), (to.link.clone(), to.address)));
        let routes = BTreeMap::from_iter(routes);
        if routes != self.routes {
            let mut batch = String::new();
            for destination in self.routes.keys().filter(|d| !routes.contains_key(*d)) {
                writeln!(batch, "route delete {destination}")?;
            }
            for (destination, (link, address)) in &routes {
                writeln!(
                    batch,
                    "route replace {destination} via {address} dev {link} onlink"
                )?;
            }
            ip(&[], &batch)?;
            self.routes = routes;
        }
        Ok(())
    }

    fn chains_for(&self, interfaces: &[Interface]) -> Result<String> {
        let (mut services, mut from, mut to) = (String::new(), String::new(), String::new());
        for interface in interfaces {
            let Interface { link, address, .. } = interface;
            for (port, real) in [
                (EC2_PORT, self.ec2_port),
                (METADATA_PORT, interface.metadata_port),
            ] {
                let matching = format!("iifname {link} ip daddr {ROUTER} tcp dport {port}");
                writeln!(services, "{matching} dnat to 127.0.0.1:{real}")?;
            }
            if interface.source_dest_check {
                writeln!(from, "iifname {link} ip saddr != {address} drop")?;
                writeln!(to, "oifname {link} ip daddr != {address} drop")?;
            }
        }
        Ok(format!(
            "chain services {{ type nat hook prerouting priority -100; \n{services} }}
             chain sources {{ type filter hook prerouting priority -300; \n{from} }}
             chain destinations {{ type filter hook postrouting priority 0; \n{to} }}"
        ))
    }
}

/// One of the router's nft tables.
pub(crate) struct Table {
    name: &'static str,
    chains: String,
}

impl Table {
    pub(crate) fn new(name: &'static str) -> Self {
        let chains = String::new();
        Self { name, chains }
    }

    /// Replaces its rules in one step, if they differ. Its hooks stay, so no packet slips by.
    pub(crate) fn load(&mut self, chains: String) -> Result<()> {
        if chains != self.chains {
            let table = format!("table ip {}", self.name);
            let script = format!("add {table}\nflush {table}\n{table} {{\n{chains}\n}}");
            feed(Command::new("nft").args(["--file", "/dev/stdin"]), &script)?;
            self.chains = chains;
        }
        Ok(())
    }
}

pub(crate) fn ip(options: &[&str], batch: &str) -> Result<()> {
    feed(
        Command::new("ip").args(options).args(["-batch", "-"]),
        batch,
    )
}

fn feed(command: &mut Command, input: &str) -> Result<()> {
    let name = command.get_program().display().to_string();
    let child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start {name}"))?;
    writeln!(child.stdin.as_ref().context("no pipe")?, "{input}")?;
    drop(child.stdin.take());
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name}: {complaint}for:\n{input}");
    Ok(())
}
