//! The destinations that a sync may change.

use std::collections::BTreeSet;

use crate::error::Error;
use bulkhead_proto::v1::Capability;
use ipnet::IpNet;

use super::Situation;
use crate::routes::{RouteTarget, routing::overlap};

pub(super) struct Bounds<'a> {
    situation: Situation<'a>,
    own_ranges: BTreeSet<IpNet>,
}

enum Forbidden {
    OutsideScope,
    Default,
    OwnRange(IpNet),
    Family,
}

impl<'a> Bounds<'a> {
    pub fn new(situation: Situation<'a>) -> Self {
        let routes = situation.tables.iter().flat_map(|table| &table.routes);
        let local = routes.filter(|route| route.target == RouteTarget::Local);
        Self {
            situation,
            own_ranges: local.map(|route| route.destination).collect(),
        }
    }

    pub fn allow(&self, destination: IpNet) -> bool {
        self.forbid(destination).is_none()
    }

    pub fn check(&self, destination: IpNet) -> Result<(), Error> {
        let why = match self.forbid(destination) {
            None => return Ok(()),
            Some(Forbidden::OutsideScope) => {
                let scope = self.situation.desired.scope.iter().map(IpNet::to_string);
                format!("is not inside {}", scope.collect::<Vec<_>>().join(" or "))
            }
            Some(Forbidden::Default) => "is a default route".to_owned(),
            Some(Forbidden::OwnRange(own)) => format!("overlaps the network's own range, {own}"),
            Some(Forbidden::Family) => "is of an IP family that this cloud does not route".into(),
        };
        Err(Error::invalid_argument(format!("{destination} {why}")))
    }

    fn forbid(&self, destination: IpNet) -> Option<Forbidden> {
        let family = match destination {
            IpNet::V4(_) => Capability::Ipv4Routes,
            IpNet::V6(_) => Capability::Ipv6Routes,
        };
        let own_range = (self.own_ranges.iter()).find(|own| overlap(own, &destination));
        if !self.situation.desired.covers(destination) {
            Some(Forbidden::OutsideScope)
        } else if destination.prefix_len() == 0 {
            Some(Forbidden::Default)
        } else if let Some(own) = own_range {
            Some(Forbidden::OwnRange(*own))
        } else {
            (!self.situation.capabilities.contains(&family)).then_some(Forbidden::Family)
        }
    }
}
