//! Whether something else needs a rule on the Nodes' groups that one load balancer can do without.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, balancing::LastLook};
use tokio::time::Instant;

use super::{
    model::TargetGroup,
    problems::OUTDATED,
    rules::{Group, Rule, Source, owner},
    view::View,
    visit::Visit,
};

/// The last look before rules are revoked.
pub(super) struct StillUnneeded {
    pub visit: Visit,
    pub group: Arc<Group>,
    pub rules: BTreeSet<Rule>,
}

#[async_trait]
impl LastLook for StillUnneeded {
    async fn confirm(&self, max_age: Duration) -> Result<(), CloudError> {
        let since = Instant::now()
            .checked_sub(max_age)
            .unwrap_or(Instant::now());
        let unneeded = self.visit.unneeded(&self.group, self.rules.clone(), since);
        if unneeded.await? == self.rules {
            return Ok(());
        }
        let message = "another load balancer has come to need it";
        Err(CloudError::new(ErrorKind::Withheld, OUTDATED, message))
    }
}

impl Visit {
    /// Another load balancer that has this security group, and is not being deleted.
    pub async fn borrower_of(&self, group: &String) -> Result<Option<String>, CloudError> {
        let (ticket, since) = (self.shared_ticket(), self.since());
        let (_, classics) = self.elb.classics(&ticket, since).await?;
        let (_, networks) = self.elb.networks(&ticket, since).await?;
        let views = self.elb.views.other_than(self.name());
        let fronts = classics.values().map(|it| &it.0.front);
        let mut fronts = fronts.chain(networks.values().map(|it| &it.0.front));
        let borrower = fronts.find(|front| {
            let is_leaving = (views.get(&front.name)).is_some_and(|it| it.notes.lock().leaving);
            front.groups.contains(group) && front.name != self.name() && !is_leaving
        });
        Ok(borrower.map(|front| front.name.clone()))
    }

    /// Those of `rules` that no other load balancer needs, by listings begun at `since` or later
    /// and by what this process has done too lately for them to show.
    pub async fn unneeded(
        &self,
        group: &Group,
        mut rules: BTreeSet<Rule>,
        since: Instant,
    ) -> Result<BTreeSet<Rule>, CloudError> {
        if rules.is_empty() {
            return Ok(rules);
        }
        let (elb, ticket) = (&self.elb, self.shared_ticket());
        let is_ranged = |rule: &Rule| matches!(rule.source, Source::Range(_));
        let (_, networks) = elb.networks(&ticket, since).await?;
        let classics = match rules.iter().all(is_ranged) {
            true => Arc::default(),
            false => elb.classics(&ticket, since).await?.1,
        };
        let (targets, subnets) = match rules.iter().any(is_ranged) {
            true => (
                elb.target_groups(&ticket, since).await?.1,
                elb.subnets(&ticket, since).await?.1,
            ),
            false => Default::default(),
        };
        let views = elb.views.other_than(self.name());
        let counts = |name: &String| {
            name != self.name() && !views.get(name).is_some_and(|it| it.notes.lock().leaving)
        };
        for (name, view) in views.iter().filter(|(name, _)| counts(name)) {
            let is_listed = classics.contains_key(name) || networks.contains_key(name);
            if is_listed || view.classic.may_lag() || view.network.may_lag() {
                let notes = view.notes.lock();
                rules.retain(|rule| !notes.needs.iter().any(|needs| needs.relies_on(rule)));
            }
        }
        let fronts = classics.values().map(|it| &it.0.front);
        // An NLB that has rules by range here does without one that names its group.
        let by_range = BTreeSet::from_iter(group.rules.values().filter_map(|it| owner(it)));
        let by_group = networks.values().map(|it| &it.0.front);
        let fronts = fronts.chain(by_group.filter(|it| !by_range.contains(&*it.name)));
        for id in fronts
            .filter(|it| counts(&it.name))
            .flat_map(|it| &it.groups)
        {
            rules.retain(|rule| !rule.names(id));
        }
        for (target, users) in targets.iter() {
            let users = users.iter().filter(|name| counts(name));
            for (name, (network, _)) in users.filter_map(|name| networks.get_key_value(name)) {
                let near = subnets
                    .iter()
                    .filter(|it| network.front.subnets.contains(&it.id));
                let near = Vec::from_iter(near.filter_map(|subnet| subnet.cidr));
                let port = target.health.port.unwrap_or(target.port);
                let probes =
                    |rule: &Rule| near.iter().any(|it| *rule == Rule::port("TCP", port, *it));
                // Once it has been synced, its notes say which clients it has.
                let is_synced = views
                    .get(name)
                    .is_some_and(|it| it.notes.lock().needs.is_some());
                let is_used = |rule: &Rule| probes(rule) || (!is_synced && carries(target, rule));
                if rules.iter().any(is_used) && is_the_clusters(name, group, &views) {
                    rules.retain(|rule| !is_used(rule));
                }
            }
        }
        Ok(rules)
    }
}

fn carries(target: &TargetGroup, rule: &Rule) -> bool {
    matches!(rule.source, Source::Range(it) if *rule == Rule::port(&target.protocol, target.port, it))
}

/// Another cluster in the VPC uses the same ports, and tags may not be readable.
fn is_the_clusters(name: &str, group: &Group, views: &BTreeMap<String, Arc<View>>) -> bool {
    views.contains_key(name) || group.rules_of(name).next().is_some()
}
