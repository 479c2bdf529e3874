//! The account's load balancers, as addresses of the router that translate each connection.

mod health;
mod rules;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::Result;
use bulkhead_lab::ec2::{Classic, Ec2, Forward, Health, Instance, Member, Nlb, SecurityGroup};

use crate::vpc::{Table, ip};
use health::Probes;

/// A listener that the router serves.
pub(crate) struct Listener {
    pub(crate) forward: Forward,
    /// The load balancer has one in each subnet. The first stands for them all.
    pub(crate) address: Ipv4Addr,
    internal: bool,
    security_groups: Vec<String>,
}

impl Listener {
    pub(crate) fn all(ec2: &Ec2) -> Vec<Self> {
        let listeners = ec2.forwards().into_iter().filter_map(|forward| {
            let name = &forward.load_balancer;
            let (internal, security_groups) = if forward.classic {
                let classic = ec2.get::<Classic>(name)?;
                (classic.internal, classic.security_groups)
            } else {
                let network = ec2.get::<Nlb>(name)?;
                (network.internal, network.security_groups)
            };
            Some(Self {
                address: *forward.addresses.first()?,
                forward,
                internal,
                security_groups,
            })
        });
        listeners.collect()
    }

    /// `None` if it would have to change the bytes, for TLS or the proxy protocol.
    pub(crate) fn transport(&self) -> Option<&'static str> {
        match (&*self.forward.protocol, self.forward.proxy_protocol) {
            ("TCP" | "HTTP", None) => Some("tcp"),
            ("UDP", None) => Some("udp"),
            _ => None,
        }
    }

    /// Those that get new connections. With no healthy one, a network load balancer tries them all.
    fn targets(&self) -> Vec<&Member> {
        let registered = self.forward.members.iter().filter(|m| !m.draining);
        let healthy = Vec::from_iter(registered.clone().filter(|m| m.health == Health::Healthy));
        if healthy.is_empty() && !self.forward.classic {
            return registered.collect();
        }
        healthy
    }
}

pub(crate) struct Balancers {
    addresses: BTreeSet<Ipv4Addr>,
    table: Table,
    probes: Probes,
}

impl Balancers {
    pub(crate) fn new(ec2: &Ec2) -> Self {
        ec2.configure(|settings| settings.first_health = Health::Initial);
        Self {
            addresses: BTreeSet::new(),
            table: Table::new("balancers"),
            probes: Probes::default(),
        }
    }

    /// Changes what differs from the last call. `instances` are those that have power.
    pub(crate) fn follow(&mut self, ec2: &Ec2, instances: &[Instance]) -> Result<()> {
        let listeners = Listener::all(ec2);
        let groups = ec2.all::<SecurityGroup>();
        // The router has an address only while the rules keep its own servers from answering there.
        let addresses = BTreeSet::from_iter(listeners.iter().map(|listener| listener.address));
        for address in self.addresses.difference(&addresses) {
            ip(&[], &format!("route delete local {address} dev lo"))?;
        }
        self.table
            .load(rules::chains(&listeners, &groups, instances)?)?;
        for address in addresses.difference(&self.addresses) {
            ip(&[], &format!("route add local {address} dev lo"))?;
        }
        self.addresses = addresses;
        self.probes.follow(ec2, &listeners);
        Ok(())
    }
}
