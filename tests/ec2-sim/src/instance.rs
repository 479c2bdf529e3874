//! Instances and their network interfaces, as plain data that a test may edit.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::account::scrambled;
use crate::{CLUSTER_TAG, NODE_GROUP, SUBNET, VPC};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Pending,
    Running,
    ShuttingDown,
    Terminated,
    Stopping,
    Stopped,
}

impl State {
    pub(crate) fn code_and_name(self) -> (u8, &'static str) {
        match self {
            Self::Pending => (0, "pending"),
            Self::Running => (16, "running"),
            Self::ShuttingDown => (32, "shutting-down"),
            Self::Terminated => (48, "terminated"),
            Self::Stopping => (64, "stopping"),
            Self::Stopped => (80, "stopped"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub state: State,
    pub instance_type: String,
    pub region: String,
    pub zone: String,
    /// Empty once terminated, as are the subnet, the names and the interfaces.
    pub vpc_id: String,
    pub subnet_id: String,
    pub private_dns_name: String,
    pub public_dns_name: String,
    pub public_ip: Option<Ipv4Addr>,
    /// The primary interface first. Replies shuffle them.
    pub interfaces: Vec<Interface>,
    /// Those of every interface.
    pub security_groups: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub spot: bool,
    pub launched_at: SystemTime,
    /// `disableApiTermination`.
    pub protected: bool,
    /// Network nodes, top layer first. Empty for a type that has no topology.
    pub topology: Vec<String>,
    pub capacity_block_id: Option<String>,
    /// How long after its launch the API first knows it.
    pub lag: Duration,
    /// The API denies that it exists, though routes to it stay active.
    pub hidden: bool,
    /// Run by an AWS service, as in EKS Auto Mode. `DescribeInstances` shows it only to a request
    /// that has its ID in `InstanceId.N`, or has `IncludeManagedResources`.
    pub managed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub id: String,
    pub card_index: u32,
    pub device_index: u32,
    /// `in-use`, or for example `attaching`.
    pub status: String,
    /// The primary address first. Replies shuffle them.
    pub private_ips: Vec<Ipv4Addr>,
    pub ipv6_addresses: Vec<Ipv6Addr>,
    /// The one of `ipv6_addresses` that is marked `isPrimaryIpv6`.
    pub primary_ipv6: Option<Ipv6Addr>,
    pub ipv4_prefixes: Vec<String>,
    pub ipv6_prefixes: Vec<String>,
    pub source_dest_check: bool,
}

impl Instance {
    /// The account's `serial`th instance: running, in the cluster, with one interface.
    pub(crate) fn numbered(serial: u32, region: &str, zone: &str) -> Self {
        let mut instance = Self {
            id: format!("i-0{}", scrambled(u64::from(serial + 1))),
            state: State::Running,
            instance_type: "m5.large".into(),
            region: region.into(),
            zone: zone.into(),
            vpc_id: VPC.into(),
            subnet_id: SUBNET.into(),
            private_dns_name: String::new(),
            public_dns_name: String::new(),
            public_ip: None,
            interfaces: Vec::new(),
            security_groups: vec![NODE_GROUP.into()],
            tags: BTreeMap::from([(CLUSTER_TAG.into(), "owned".into())]),
            spot: false,
            launched_at: SystemTime::now(),
            protected: false,
            topology: Vec::new(),
            capacity_block_id: None,
            lag: Duration::ZERO,
            hidden: false,
            managed: false,
        };
        // From 10.0.16.4 up, which leaves the addresses below to tests that choose their own.
        let first = Ipv4Addr::new(10, 0, 16, 4).to_bits();
        instance.set_private_ip(Ipv4Addr::from_bits(
            first + serial / 250 * 256 + serial % 250,
        ));
        instance
    }

    /// `aws:///<zone>/<id>`.
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    /// The primary interface's primary address.
    pub fn private_ip(&self) -> Option<Ipv4Addr> {
        self.interfaces.first()?.private_ips.first().copied()
    }

    /// Makes `ip` the primary interface's only IPv4 address, and names the instance after it.
    pub fn set_private_ip(&mut self, ip: Ipv4Addr) {
        if self.interfaces.is_empty() {
            self.add_interface(0, 0);
        }
        self.interfaces[0].private_ips = vec![ip];
        self.private_dns_name = ip_name(ip, &self.region);
    }

    /// Gives it a public address and the name that goes with it.
    pub fn set_public_ip(&mut self, ip: Ipv4Addr) {
        let zone = match self.region.as_str() {
            "us-east-1" => "compute-1".to_owned(),
            region => format!("{region}.compute"),
        };
        self.public_ip = Some(ip);
        self.public_dns_name = format!("ec2-{}.{zone}.amazonaws.com", dashed(ip));
    }

    /// Names it after its ID instead of its address.
    pub fn use_resource_name(&mut self) {
        self.private_dns_name = format!("{}.{}", self.id, domain(&self.region));
    }

    /// Leaves it one interface, whose only address is `ip`.
    pub fn make_ipv6_only(&mut self, ip: Ipv6Addr) {
        self.interfaces.clear();
        self.add_interface(0, 0).ipv6_addresses.push(ip);
        self.use_resource_name();
    }

    /// Attaches an interface that has no address yet.
    pub fn add_interface(&mut self, card_index: u32, device_index: u32) -> &mut Interface {
        let unique = &self.id[self.id.len().saturating_sub(13)..];
        let position = self.interfaces.len();
        self.interfaces.push(Interface {
            id: format!("eni-{card_index:02x}{device_index:02x}{unique}"),
            card_index,
            device_index,
            status: "in-use".into(),
            private_ips: Vec::new(),
            ipv6_addresses: Vec::new(),
            primary_ipv6: None,
            ipv4_prefixes: Vec::new(),
            ipv6_prefixes: Vec::new(),
            source_dest_check: true,
        });
        &mut self.interfaces[position]
    }

    pub fn tag(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.tags.insert(key.into(), value.into());
    }

    /// Swaps the default cluster's tag for that of `cluster`.
    pub fn move_to_cluster(&mut self, cluster: &str) {
        self.tags.remove(CLUSTER_TAG);
        self.tag(format!("kubernetes.io/cluster/{cluster}"), "owned");
    }

    /// Drops what EC2 takes from an instance in its present state.
    pub(crate) fn shed(&mut self) {
        if matches!(self.state, State::Stopped | State::Terminated) {
            self.public_ip = None;
            self.public_dns_name.clear();
        }
        if self.state == State::Terminated {
            self.vpc_id.clear();
            self.subnet_id.clear();
            self.private_dns_name.clear();
            self.interfaces.clear();
            self.security_groups.clear();
        }
    }
}

pub(crate) fn ip_name(ip: Ipv4Addr, region: &str) -> String {
    format!("ip-{}.{}", dashed(ip), domain(region))
}

fn dashed(ip: Ipv4Addr) -> String {
    let [a, b, c, d] = ip.octets();
    format!("{a}-{b}-{c}-{d}")
}

fn domain(region: &str) -> String {
    match region {
        "us-east-1" => "ec2.internal".into(),
        region => format!("{region}.compute.internal"),
    }
}
