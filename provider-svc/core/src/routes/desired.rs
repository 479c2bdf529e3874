//! What a `SyncRoutes` call asks for, once it is checked.

use std::collections::{BTreeSet, HashSet};

use crate::error::Error;
use bulkhead_proto::{
    NamingRules,
    v1::{SyncRoutesRequest, WantedRoute},
};
use ipnet::IpNet;

use crate::limits::check_text;

const MAX_SCOPE: usize = 64;
const MAX_ENTRIES: usize = 30_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct DesiredRoutes {
    pub scope: Vec<IpNet>,
    pub claims: Vec<Claim>,
    pub keep: BTreeSet<IpNet>,
    pub keep_instances: HashSet<String>,
}

/// One wanted route.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    /// Its place in the request.
    pub index: usize,
    pub destination: IpNet,
    pub instance_id: String,
    /// As given, since its zone helps a lookup during an outage.
    pub provider_id: String,
}

impl DesiredRoutes {
    /// Also gives the wanted routes that are malformed, by their place in the request. What can
    /// be read of those is kept, so that a slip costs no route.
    pub fn parse(
        request: &SyncRoutesRequest,
        naming: &NamingRules,
    ) -> Result<(Self, Vec<(usize, Error)>), Error> {
        if request.scope.is_empty() {
            let message = "scope is empty; name the CIDRs that the caller answers for";
            return Err(Error::invalid_argument(message));
        }
        check_length("scope", request.scope.len(), MAX_SCOPE)?;
        check_length("routes", request.routes.len(), MAX_ENTRIES)?;
        check_length("keep", request.keep.len(), MAX_ENTRIES)?;
        let kept_ids = &request.keep_provider_ids;
        check_length("keep_provider_ids", kept_ids.len(), MAX_ENTRIES)?;

        let scope = request.scope.iter().map(|text| cidr("scope", text));
        let keep = request.keep.iter().map(|text| cidr("keep", text));
        let mut desired = Self {
            scope: scope.collect::<Result<_, _>>()?,
            claims: Vec::new(),
            keep: keep.collect::<Result<_, _>>()?,
            keep_instances: (kept_ids.iter())
                .filter_map(|text| instance_id(text, naming).ok())
                .collect(),
        };
        let malformed = (request.routes.iter().enumerate())
            .filter_map(|(index, route)| Some((index, desired.add(index, route, naming).err()?)))
            .collect();
        Ok((desired, malformed))
    }

    pub fn covers(&self, destination: IpNet) -> bool {
        self.scope.iter().any(|scope| scope.contains(&destination))
    }

    fn add(
        &mut self,
        index: usize,
        route: &WantedRoute,
        naming: &NamingRules,
    ) -> Result<(), Error> {
        let destination = cidr("destination", &route.destination);
        match (destination, instance_id(&route.provider_id, naming)) {
            (Ok(destination), Ok(instance_id)) => {
                self.claims.push(Claim {
                    index,
                    destination,
                    instance_id,
                    provider_id: route.provider_id.clone(),
                });
                Ok(())
            }
            (Ok(destination), Err(malformed)) => {
                self.keep.insert(destination);
                Err(malformed)
            }
            (Err(malformed), instance_id) => {
                self.keep_instances.extend(instance_id);
                Err(malformed)
            }
        }
    }
}

fn check_length(field: &str, length: usize, limit: usize) -> Result<(), Error> {
    if length > limit {
        let message = format!("{field} has {length} entries; the limit is {limit}");
        return Err(Error::invalid_argument(message));
    }
    Ok(())
}

fn cidr(field: &str, text: &str) -> Result<IpNet, Error> {
    check_text(field, text)?;
    let parsed = text.parse().map(|cidr: IpNet| cidr.trunc());
    parsed.map_err(|_| Error::invalid_argument(format!("{field} {text:?} is not a CIDR")))
}

fn instance_id(text: &str, naming: &NamingRules) -> Result<String, Error> {
    check_text("provider_id", text)?;
    let parsed = naming.parse_provider_id(text);
    (parsed.map(|instance| instance.id.to_owned()))
        .map_err(|why| Error::invalid_argument(format!("provider_id {text:?} {why}")))
}
