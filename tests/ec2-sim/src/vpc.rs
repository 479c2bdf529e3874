//! Subnets and security groups, as plain data that a test may edit.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::lagged::Lagged;
use crate::{
    CLUSTER_TAG, Ec2, MAIN_ROUTE_TABLE, NODE_GROUP, Route, RouteTable, SUBNETS, Tags, Target, VPC,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnet {
    pub id: String,
    pub vpc_id: String,
    pub zone: String,
    pub cidr: String,
    pub free_addresses: u32,
    pub tags: Tags,
}

impl Subnet {
    fn numbered(serial: usize, zone: &str) -> Self {
        Self {
            id: format!("subnet-{serial:017x}"),
            vpc_id: VPC.into(),
            zone: zone.into(),
            cidr: format!("10.0.{serial}.0/24"),
            free_addresses: 250,
            tags: Tags::new(),
        }
    }

    /// The address of the load balancer with this serial number. AWS keeps the first four.
    pub(crate) fn address(&self, serial: u64) -> Option<Ipv4Addr> {
        let hosts = self.cidr.parse::<Ipv4Net>().ok()?.hosts().skip(3);
        let usable = hosts.clone().count().max(1);
        hosts.clone().nth(serial as usize % usable)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    pub description: String,
    pub vpc_id: String,
    /// Each rule with its description, which may be empty.
    #[serde(with = "crate::saved::pairs")]
    pub ingress: BTreeMap<Rule, String>,
    pub tags: Tags,
}

impl SecurityGroup {
    pub(crate) fn new(id: String, name: &str) -> Self {
        Self {
            id,
            name: name.into(),
            description: name.into(),
            vpc_id: VPC.into(),
            ingress: BTreeMap::new(),
            tags: Tags::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    /// `tcp`, `udp`, `icmp`, or `-1` for all.
    pub protocol: String,
    /// Ports, or ICMP's type and code. -1 for all.
    pub from: i32,
    pub to: i32,
    /// A CIDR of either family, or the ID of a group or prefix list.
    pub source: String,
}

impl Rule {
    pub fn new(protocol: &str, from: i32, to: i32, source: &str) -> Self {
        Self {
            protocol: protocol.into(),
            from,
            to,
            source: source.into(),
        }
    }

    pub fn tcp(port: u16, source: &str) -> Self {
        Self::new("tcp", port.into(), port.into(), source)
    }

    pub fn udp(port: u16, source: &str) -> Self {
        Self::new("udp", port.into(), port.into(), source)
    }

    pub fn all(source: &str) -> Self {
        Self::new("-1", -1, -1, source)
    }

    /// ICMP's "fragmentation needed".
    pub fn mtu(source: &str) -> Self {
        Self::new("icmp", 3, 4, source)
    }

    /// Whether it lets in a packet from `address`, sent by an interface that is in `groups`.
    pub(crate) fn admits(
        &self,
        protocol: &str,
        port: u16,
        address: IpAddr,
        groups: &[String],
    ) -> bool {
        let in_range = (self.from..=self.to).contains(&port.into());
        let open =
            self.protocol == "-1" || in_range && self.protocol.eq_ignore_ascii_case(protocol);
        open && match self.source.parse::<IpNet>() {
            Ok(range) => range.contains(&address),
            Err(_) => groups.contains(&self.source),
        }
    }
}

impl Account {
    /// What an installer leaves: a public subnet in each zone, and one group for the Nodes.
    pub(crate) fn furnish(&mut self) {
        for (serial, zone) in (1..=SUBNETS.len()).zip(&self.settings.zones) {
            let mut subnet = Subnet::numbered(serial, &zone.name);
            subnet.tags.insert(CLUSTER_TAG.into(), "shared".into());
            self.stores.subnets.put(subnet, Duration::ZERO);
        }

        let mut main = RouteTable::numbered(0);
        main.main = true;
        main.tags.clear();
        let gateway = Target::Gateway("igw-00000000000000001".into());
        main.routes.push(Route::new("0.0.0.0/0", gateway));
        (self.tables).insert(MAIN_ROUTE_TABLE.into(), Lagged::new(main));

        let mut nodes = SecurityGroup::new(NODE_GROUP.into(), "nodes");
        nodes.tags.insert(CLUSTER_TAG.into(), "owned".into());
        nodes.ingress.insert(Rule::all(NODE_GROUP), String::new());
        self.stores.groups.put(nodes, Duration::ZERO);
    }

    pub(crate) fn new_group_id(&mut self) -> String {
        format!("sg-0{}", crate::account::scrambled(self.next_serial()))
    }

    /// Whether its route table, or else the main one, has a route to an internet gateway.
    pub(crate) fn is_public(&self, subnet: &Subnet) -> bool {
        let tables = || self.tables.values().map(|table| table.current());
        let own = tables().find(|table| table.subnet_ids.contains(&subnet.id));
        let table = own.or_else(|| tables().find(|it| it.main && it.vpc_id == subnet.vpc_id));
        let mut routes = table.into_iter().flat_map(|table| &table.routes);
        routes.any(|route| matches!(&route.target, Target::Gateway(id) if id.starts_with("igw-")))
    }
}

impl Ec2 {
    /// Adds a group with no rules and no tags, and returns its ID.
    pub fn add_security_group(&self, name: &str, edit: impl FnOnce(&mut SecurityGroup)) -> String {
        let id = self.shared.lock().new_group_id();
        let mut group = SecurityGroup::new(id, name);
        edit(&mut group);
        let id = group.id.clone();
        self.put(group);
        id
    }

    /// Adds an untagged subnet, which the main route table makes public, and returns its ID.
    pub fn add_subnet(&self, zone: &str, edit: impl FnOnce(&mut Subnet)) -> String {
        let free = |it: &Subnet| self.get::<Subnet>(&it.id).is_none();
        let mut candidates = (SUBNETS.len() + 1..).map(|serial| Subnet::numbered(serial, zone));
        let mut subnet = candidates.find(free).expect("the range has no end");
        edit(&mut subnet);
        let id = subnet.id.clone();
        self.put(subnet);
        id
    }
}
