//! Adds rules to a security group and revokes them, each with its single source.

use std::{collections::BTreeSet, sync::Arc};

use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Change, LastLook},
};

use super::{
    api::{request, vpc::permissions},
    model::join,
    rules::{Group, Rule, Rules},
    visit::{Held, Visit},
};
use crate::actions::{AUTHORIZE_INGRESS, REVOKE_INGRESS};

pub(super) type HeldGroup = Held<Arc<Group>, Option<Arc<Group>>>;

/// One rule that is there already, or gone already, fails its whole request. So they are then sent
/// singly, from the end of this list. MTU rules go first, since nothing leads to them once the
/// others are gone.
fn singly(rules: Rules) -> impl Iterator<Item = Rules> {
    rules.into_iter().rev().map(|rule| Rules::from([rule]))
}

impl Visit {
    /// The group as it is known by now, which may be later than `listed`.
    pub fn hold_group(&self, listed: &Arc<Group>) -> HeldGroup {
        let known = self.elb.firewall.slot(&listed.id).known;
        self.hold(&known, known.value().unwrap_or_else(|| listed.clone()))
    }

    pub async fn authorize(&self, group: &mut HeldGroup, rules: Rules) -> Result<(), CloudError> {
        let mut batches = vec![rules];
        while let Some(rules) = batches.pop().filter(|rules| !rules.is_empty()) {
            let detail = format!("allow {}", join(rules.keys()));
            let change = Change::new(AUTHORIZE_INGRESS, &group.id, detail);
            let authorize = self.elb.api.ec2.authorize_security_group_ingress();
            let authorize = (authorize.group_id(&group.id)).set_ip_permissions(permissions(&rules));
            match self.write(&group.known, change, request!(authorize)).await {
                Err(error) if error.code != "InvalidPermission.Duplicate" => return Err(error),
                Err(_) if rules.len() > 1 => batches.extend(singly(rules)),
                _ => group.edit(|group| Arc::make_mut(group).rules.extend(rules)),
            }
        }
        Ok(())
    }

    pub async fn revoke<L: LastLook + 'static>(
        &self,
        group: &mut HeldGroup,
        rules: BTreeSet<Rule>,
        last_look: impl Fn() -> L,
    ) -> Result<(), CloudError> {
        let mut batches = vec![Rules::from_iter(
            rules.into_iter().map(|it| (it, String::new())),
        )];
        while let Some(rules) = batches.pop().filter(|rules| !rules.is_empty()) {
            let detail = format!("stop allowing {}", join(rules.keys()));
            let change = Change::new(REVOKE_INGRESS, &group.id, detail);
            let revoke = self.elb.api.ec2.revoke_security_group_ingress();
            let revoke = (revoke.group_id(&group.id)).set_ip_permissions(permissions(&rules));
            match (self.destroy(&group.known, change, last_look(), request!(revoke))).await {
                Err(error) if error.code != "InvalidPermission.NotFound" => return Err(error),
                Err(_) if rules.len() > 1 => batches.extend(singly(rules)),
                _ => group.edit(|group| {
                    (Arc::make_mut(group).rules).retain(|rule, _| !rules.contains_key(rule));
                }),
            }
        }
        Ok(())
    }
}
