//! Route tables, as plain data that a test may edit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fleet::Fleet;
use crate::instance::{Instance, State};
use crate::{CLUSTER_TAG, VPC, VPC_CIDR};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteTable {
    pub id: String,
    pub vpc_id: String,
    pub main: bool,
    pub subnet_ids: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub routes: Vec<Route>,
}

impl RouteTable {
    pub(crate) fn numbered(serial: usize) -> Self {
        Self {
            id: format!("rtb-{serial:017x}"),
            vpc_id: VPC.into(),
            main: false,
            subnet_ids: Vec::new(),
            tags: BTreeMap::from([(CLUSTER_TAG.into(), "owned".into())]),
            routes: vec![Route::new(VPC_CIDR, Target::Local)],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// A CIDR of either family, or a prefix list's ID.
    pub destination: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Local,
    /// Active while the interface is on a running instance, hidden or not; else a blackhole.
    Interface(String),
    /// By its prefix a NAT gateway (`nat-`), a transit gateway (`tgw-`), a peering connection
    /// (`pcx-`) or another gateway.
    Gateway(String),
    /// Propagated from this virtual private gateway. Uses no quota.
    Propagated(String),
}

/// A route as `DescribeRouteTables` would show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteView {
    pub target: Target,
    pub instance_id: Option<String>,
    pub blackhole: bool,
}

impl Route {
    pub fn new(destination: impl Into<String>, target: Target) -> Self {
        Self {
            destination: destination.into(),
            target,
        }
    }

    /// To the instance's primary interface; a blackhole if it has none.
    pub fn to_instance(destination: impl Into<String>, instance: &Instance) -> Self {
        match instance.interfaces.first() {
            Some(primary) => Self::new(destination, Target::Interface(primary.id.clone())),
            None => Self::blackhole(destination),
        }
    }

    /// What is left of a route whose instance is long gone.
    pub fn blackhole(destination: impl Into<String>) -> Self {
        Self::new(
            destination,
            Target::Interface("eni-0000000000000dead".into()),
        )
    }

    pub(crate) fn is_ipv6(&self) -> bool {
        self.destination.contains(':')
    }

    pub(crate) fn view(&self, fleet: &Fleet) -> RouteView {
        let (instance_id, blackhole) = match &self.target {
            Target::Interface(id) => match fleet.owner_of(id) {
                Some(owner) => (Some(owner.id.clone()), owner.state != State::Running),
                None => (None, true),
            },
            _ => (None, false),
        };
        RouteView {
            target: self.target.clone(),
            instance_id,
            blackhole,
        }
    }
}
