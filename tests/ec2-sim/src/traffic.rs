//! Where a load balancer would send a packet, and what a data plane needs to really send it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use crate::account::Account;
use crate::balancer::is_on;
use crate::{Backend, Classic, Ec2, Health, HealthCheck, Nlb, State, Subnet, View};

/// One listener of either kind, and what is behind it.
#[derive(Clone, Debug, PartialEq)]
pub struct Forward {
    pub load_balancer: String,
    pub dns_name: String,
    pub classic: bool,
    /// The load balancer's private address in each of its subnets.
    pub addresses: Vec<Ipv4Addr>,
    /// The listener's.
    pub protocol: String,
    pub port: u16,
    /// The name of the target group, or of the Classic load balancer.
    pub pool: String,
    /// Whether an instance sees the client's address, and not the load balancer's.
    pub preserves_client: bool,
    /// Its version.
    pub proxy_protocol: Option<u8>,
    pub health_check: HealthCheck,
    /// The running instances in the load balancer's zones.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub backend: Backend,
    pub address: Ipv4Addr,
    pub health_port: u16,
    /// Whether the instance's groups admit the health check, from each of the addresses.
    pub probed: bool,
    pub draining: bool,
    pub health: Health,
}

/// The side of a load balancer that faces the network.
struct Front<'a> {
    internal: bool,
    subnets: Vec<&'a Subnet>,
    addresses: Vec<Ipv4Addr>,
    groups: &'a [String],
}

impl Account {
    fn front<'a>(
        &'a self,
        internal: bool,
        serial: u64,
        subnets: impl Iterator<Item = (&'a String, Option<&'a String>)>,
        groups: &'a [String],
    ) -> Front<'a> {
        let place = |(id, chosen): (&String, Option<&String>)| {
            let subnet = &**self.stores.subnets.get(id)?;
            let chosen = chosen.and_then(|ip| ip.parse::<Ipv4Addr>().ok());
            Some((subnet, chosen.or(subnet.address(serial))?))
        };
        let (subnets, addresses) = subnets.filter_map(place).unzip();
        Front {
            internal,
            subnets,
            addresses,
            groups,
        }
    }

    fn classic_forwards<'a>(&'a self, classic: &'a Classic) -> (Front<'a>, Vec<Forward>) {
        let subnets = classic.subnets.iter().map(|id| (id, None));
        let groups = &classic.security_groups;
        let front = self.front(classic.internal, classic.serial, subnets, groups);
        let forwards = classic.listeners.iter().map(|(port, listener)| {
            let to = listener.instance_port;
            let on_port = |ids: &BTreeSet<String>| ids.iter().map(|id| (id.clone(), to)).collect();
            let policies = classic.backend_policies.get(&to).into_iter().flatten();
            let proxied = (policies.filter_map(|name| classic.policies.get(name)))
                .any(|policy| is_on(&policy.attributes, "ProxyProtocol"));
            let mut forward = Forward {
                load_balancer: classic.name.clone(),
                dns_name: classic.dns_name.clone(),
                classic: true,
                addresses: front.addresses.clone(),
                protocol: listener.protocol.clone(),
                port: *port,
                pool: classic.name.clone(),
                preserves_client: false,
                proxy_protocol: proxied.then_some(1),
                health_check: classic.health_check.clone(),
                members: Vec::new(),
            };
            let (registered, draining) =
                (on_port(&classic.instances), on_port(&classic.draining()));
            forward.members = self.members(&front, &forward, &registered, &draining);
            forward
        });
        let forwards = forwards.collect();
        (front, forwards)
    }

    fn nlb_forwards<'a>(&'a self, nlb: &'a Nlb) -> (Front<'a>, Vec<Forward>) {
        let subnets = (nlb.subnets.iter()).map(|(id, it)| (id, it.private_ip.as_ref()));
        let front = self.front(nlb.internal, nlb.serial, subnets, &nlb.security_groups);
        let serves = nlb.shown_state().starts_with("active");
        let listeners = nlb.listeners.iter().filter(|_| serves);
        let forwards = listeners.filter_map(|(port, listener)| {
            let group = self.stores.target_groups.get(&listener.target_group)?;
            let mut forward = Forward {
                load_balancer: nlb.name.clone(),
                dns_name: nlb.dns_name.clone(),
                classic: false,
                addresses: front.addresses.clone(),
                protocol: listener.protocol.clone(),
                port: *port,
                pool: group.name.clone(),
                preserves_client: is_on(&group.attributes, "preserve_client_ip.enabled"),
                proxy_protocol: is_on(&group.attributes, "proxy_protocol_v2.enabled").then_some(2),
                health_check: group.health_check.clone(),
                members: Vec::new(),
            };
            forward.members = self.members(&front, &forward, &group.targets, &group.draining());
            Some(forward)
        });
        let forwards = forwards.collect();
        (front, forwards)
    }

    fn members(
        &self,
        front: &Front,
        forward: &Forward,
        registered: &BTreeSet<Backend>,
        draining: &BTreeSet<Backend>,
    ) -> Vec<Member> {
        let member = |backend: &Backend| {
            let instance = self.fleet.get(&backend.0)?;
            let in_zone = front.subnets.iter().any(|it| it.zone == instance.zone);
            if instance.state != State::Running || !in_zone {
                return None;
            }
            let health_port = forward.health_check.port.unwrap_or(backend.1);
            let probes = |from: &Ipv4Addr| {
                let groups = &instance.security_groups;
                self.admit(groups, "tcp", health_port, (*from).into(), front.groups)
            };
            Some(Member {
                backend: backend.clone(),
                address: instance.private_ip()?,
                health_port,
                probed: front.addresses.iter().all(probes),
                draining: draining.contains(backend),
                health: self.health_of(&forward.pool, backend),
            })
        };
        registered.union(draining).filter_map(member).collect()
    }

    /// Whether any of `groups` lets in a packet from an interface that is in `senders`.
    fn admit(
        &self,
        groups: &[String],
        protocol: &str,
        port: u16,
        from: IpAddr,
        senders: &[String],
    ) -> bool {
        (groups.iter().filter_map(|id| self.stores.groups.get(id)))
            .flat_map(|group| group.ingress.keys())
            .any(|rule| rule.admits(protocol, port, from, senders))
    }

    /// A Classic and a Network load balancer may share a name.
    fn named(&self, name: &str) -> impl Iterator<Item = (Front<'_>, Vec<Forward>)> {
        let classic = self.stores.classics.get(name);
        let nlb = self.stores.nlbs.get(name);
        (classic.map(|it| self.classic_forwards(it)).into_iter())
            .chain(nlb.map(|it| self.nlb_forwards(it)))
    }

    /// A Classic load balancer has one verdict on an instance, whatever the port.
    pub(crate) fn health_of(&self, pool: &str, backend: &Backend) -> Health {
        let reported = self.health.get(&self.health_key(pool, backend));
        reported.copied().unwrap_or(self.settings.first_health)
    }

    pub(crate) fn health_key(&self, pool: &str, (id, port): &Backend) -> (String, Backend) {
        let is_classic = self.stores.classics.get(pool).is_some();
        (
            pool.into(),
            (id.clone(), if is_classic { 0 } else { *port }),
        )
    }
}

impl View<'_> {
    /// Where a new connection from `client` to this `TCP` or `UDP` port can end up. Health plays
    /// no part. It panics if `client` is not an address.
    #[track_caller]
    pub fn reach(&self, name: &str, client: &str, protocol: &str, port: u16) -> BTreeSet<Backend> {
        let account = self.0;
        let client: IpAddr = client.parse().expect("the client is an IP address");
        let is_private = matches!(client, IpAddr::V4(ip) if ip.is_private());
        let mut reached = BTreeSet::new();
        for (front, forwards) in account.named(name) {
            let is_public = !front.internal && front.subnets.iter().any(|it| account.is_public(it));
            let listens = |it: &&Forward| it.port == port && carries(&it.protocol, protocol);
            let Some(forward) = forwards.iter().find(listens) else {
                continue;
            };
            let unguarded = !forward.classic && front.groups.is_empty();
            let admitted = unguarded || account.admit(front.groups, protocol, port, client, &[]);
            let is_routed = is_public || is_private;
            if !(admitted && is_routed) {
                continue;
            }
            let sources: Vec<IpAddr> = match forward.preserves_client {
                true => vec![client],
                false => front.addresses.iter().map(|it| (*it).into()).collect(),
            };
            let accepts = |(id, port): &Backend| {
                let groups = account
                    .fleet
                    .get(id)
                    .map_or(&[][..], |it| &it.security_groups);
                let admits =
                    |from: &IpAddr| account.admit(groups, protocol, *port, *from, front.groups);
                sources.iter().all(admits)
            };
            let serving = forward.members.iter().filter(|it| !it.draining);
            reached.extend(serving.map(|it| it.backend.clone()).filter(accepts));
        }
        reached
    }

    /// The registered backends whose security groups admit its health check.
    pub fn probed(&self, name: &str) -> BTreeSet<Backend> {
        (self.0.named(name).flat_map(|(_, forwards)| forwards))
            .flat_map(|forward| forward.members)
            .filter(|member| member.probed && !member.draining)
            .map(|member| member.backend)
            .collect()
    }

    /// Every listener in the account. An NLB that is not active has none.
    pub fn forwards(&self) -> Vec<Forward> {
        let (account, stores) = (self.0, &self.0.stores);
        (stores.classics.all().map(|it| account.classic_forwards(it)))
            .chain(stores.nlbs.all().map(|it| account.nlb_forwards(it)))
            .flat_map(|(_, forwards)| forwards)
            .collect()
    }
}

fn carries(listener: &str, protocol: &str) -> bool {
    listener == "TCP_UDP" || (listener == "UDP") == protocol.eq_ignore_ascii_case("UDP")
}

impl Ec2 {
    /// See [`View::reach`].
    #[track_caller]
    pub fn reach(&self, name: &str, client: &str, protocol: &str, port: u16) -> BTreeSet<Backend> {
        self.view(|view| view.reach(name, client, protocol, port))
    }

    /// See [`View::probed`].
    pub fn probed(&self, name: &str) -> BTreeSet<Backend> {
        self.view(|view| view.probed(name))
    }

    /// See [`View::forwards`].
    pub fn forwards(&self) -> Vec<Forward> {
        self.view(|view| view.forwards())
    }

    /// The verdict of a health check, which stands until the backend is registered anew.
    pub fn set_health(&self, pool: &str, backend: &Backend, health: Health) {
        let mut account = self.shared.lock();
        let key = account.health_key(pool, backend);
        account.health.insert(key, health);
    }
}
