//! The settings of a further scope: the first's, but for where it is and whose it is.

use bulkhead_provider_core::cloud::{Profile, config::url, scope::ScopeFlag};

use super::{ConfigError, Given, Role, Settings, values};

pub(super) const START_NEEDS_FIRST: &str = "the cluster ID must be read from EC2 in the first \
    scope, so an outage there keeps every scope from starting. Pass --cluster-id";

impl Settings {
    /// Calls nothing. [`join`](Self::join) must follow before the scope is connected.
    pub fn for_scope(&self, scope: &ScopeFlag) -> Result<Self, ConfigError> {
        let checked = |key, value: Option<&String>, check: fn(&str) -> Result<String, String>| {
            Given::check(Given::new(key, value.cloned()), check)
        };
        let account = checked("role-arn", scope.role_arn.as_ref(), role_account)?;
        // It takes the place of the first's role, so that neither's expiry touches the other.
        let role = (scope.role_arn.clone().zip(account)).map(|(arn, account)| Role {
            arn,
            account: account.value,
            source_arn: None,
        });
        let endpoint = checked("endpoint", scope.endpoint.as_ref(), url)?;
        Ok(Self {
            region: checked("region", Some(&scope.region), region)?,
            vpc_id: checked("vpc-id", scope.vpc_id.as_ref(), values::vpc_id)?,
            endpoint: endpoint.map(|it| it.value).or(self.endpoint.clone()),
            role: role.or(self.role.clone()),
            route_table_ids: Vec::new(),
            further_regions: Vec::new(),
            is_further: true,
            warnings: Vec::new(),
            ..self.clone()
        })
    }

    /// Takes in what the first scope found out at its start.
    pub fn join(&mut self, first: &Profile) {
        self.cluster_id = Given::new("the first scope", Some(first.cluster_id.clone()));
    }

    /// The region and the account, as far as they are known without a call.
    pub fn whereabouts(&self) -> (Option<String>, Option<String>) {
        let of_identity = || values::arn_account(&self.web_identity.as_ref()?.role).ok();
        let account = self.role.as_ref().map(|role| role.account.clone());
        let region = self.region.as_ref().map(|region| region.value.clone());
        (region, account.or_else(of_identity))
    }
}

/// No providerID could name a region of any other form.
fn region(text: &str) -> Result<String, String> {
    let region = values::region(text)?;
    let wrong = |_| format!("{text:?} is not a region; use one like us-west-2");
    values::zone_region(&region).map_err(wrong)
}

fn role_account(arn: &str) -> Result<String, String> {
    let account = values::arn_account(arn)?;
    match account.len() == 12 && arn.contains(&format!(":iam::{account}:role/")) {
        true => Ok(account),
        false => Err("not a role; use one like arn:aws:iam::123456789012:role/name".to_owned()),
    }
}
