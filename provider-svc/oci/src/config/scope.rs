//! The settings of a further scope: the first's, in another region of the same tenancy.

use bulkhead_provider_core::cloud::{Profile, scope::ScopeFlag};

use super::{ConfigError, Given, Settings, ocid, url};
use crate::regions;

impl Settings {
    /// Calls nothing. [`join`](Self::join) must follow before the scope is connected.
    pub fn for_scope(&self, scope: &ScopeFlag) -> Result<Self, ConfigError> {
        if scope.role_arn.is_some() {
            let message = "role-arn is for AWS; on OCI a scope is another region of the tenancy";
            return Err(ConfigError(message.to_owned()));
        }
        let region = Given::new("region", Some(scope.region.clone()));
        let vcn = Given::new("vpc-id", scope.vpc_id.clone());
        let endpoint = Given::check(Given::new("endpoint", scope.endpoint.clone()), url)?;
        let mut route_table_ids = self.further_table_ids.clone();
        route_table_ids.retain(|id| is_in(id, scope));
        Ok(Self {
            region: Given::check(region, regions::full_name)?,
            ignored_region: None,
            region_key: None,
            vcn: Given::check(vcn, |id| ocid(id, "vcn"))?,
            vcn_subnet: None,
            route_table_ids,
            token_endpoint: self.token_endpoint.clone().or(self.endpoint.clone()),
            endpoint: endpoint.map(|it| it.value).or(self.endpoint.clone()),
            warnings: Vec::new(),
            ..self.clone()
        })
    }

    /// Takes in what the first scope found out at its start.
    pub fn join(&mut self, first: &Profile) {
        self.token_region = Some(first.region.clone());
    }

    /// The region, if it is known without a call. Every scope is of the one tenancy.
    pub fn whereabouts(&self) -> (Option<String>, Option<String>) {
        (self.region.as_ref().map(|it| it.value.clone()), None)
    }

    /// Leaves the further scopes their tables, and warns of what bears on them.
    pub(super) fn make_room_for(&mut self, scopes: &[ScopeFlag]) {
        (self.further_table_ids, self.route_table_ids) = (self.route_table_ids.drain(..))
            .partition(|id| scopes.iter().any(|scope| is_in(id, scope)));
        for ScopeFlag { name, .. } in scopes.iter().filter(|scope| scope.vpc_id.is_none()) {
            self.warnings.push(format!(
                "scope {name} has no VCN, so every instance of the compartment in its region \
                 counts as the cluster's. Add vpc-id to its --scope"
            ));
        }
        if self.vcn_subnet.is_some() && !scopes.is_empty() {
            let warning = "the VCN must be read from the first scope's region, so an outage \
                there keeps every scope from starting. Set vcn in the cloud-config";
            self.warnings.push(warning.to_owned());
        }
    }
}

/// An OCID's fourth part is its region, by key or by name.
fn is_in(id: &str, scope: &ScopeFlag) -> bool {
    let its = id.split('.').nth(3).map(regions::full_name);
    its.is_some_and(|its| its.is_ok() && its == regions::full_name(&scope.region))
}
