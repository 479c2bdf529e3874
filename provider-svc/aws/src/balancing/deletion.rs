//! Removes all that was made for a Service, of either kind. Whatever only the load balancer leads
//! to is removed or marked before it goes, so that a crash after any write leaks nothing.

use std::{collections::BTreeSet, time::Duration};

use bulkhead_provider_core::cloud::{CloudError, ErrorKind, balancing::Failure};

use super::{
    actions::{v1, v2},
    api::request,
    firewall::Groups,
    model::TargetGroup,
    names::is_for_a_service,
    node_rules::Leavings,
    rules::health_owner,
    visit::{Regardless, Visit},
    wish::Wish,
};

impl Visit {
    /// Only a round that finds nothing to do shows that nothing is left.
    pub async fn delete(&self, wish: &Wish) -> Result<(), Failure> {
        for _ in 0..2 {
            self.view.distrust();
            Box::pin(self.delete_what_is_found(wish)).await?;
            if !self.take_written() || !self.is_settled() || self.pass.is_dry_run() {
                return Ok(());
            }
        }
        self.wait(Duration::ZERO);
        Ok(())
    }

    async fn delete_what_is_found(&self, wish: &Wish) -> Result<(), Failure> {
        let found = self.find().await?;
        let strays = self.stray_target_groups().await?;
        let mut targets = self.target_groups(self.since(), &strays).await?;
        let ours = Vec::from_iter(targets.values().filter(|it| self.made(it)).cloned());
        self.note(|notes| (notes.target_groups).extend(ours.iter().map(|it| it.arn.clone())));
        let groups = self.groups().await?;
        let own = self.own_groups(&groups, &found.groups(), wish);
        self.keep_findable(&own).await?;
        let mut former_users = self.notes().former_groups;

        if let Some(classic) = &found.classic {
            self.note(|notes| notes.leaving = true);
            former_users.extend(self.users_with_a_rule(&groups, &classic.front.groups, wish));
            let leavings = Leavings {
                former_users: std::mem::take(&mut former_users),
                ..Leavings::default()
            };
            if !leavings.former_users.is_empty() {
                self.close_nodes(leavings).await?;
            }
            let delete = self
                .elb
                .api
                .v1
                .delete_load_balancer()
                .load_balancer_name(self.name());
            let change = self.change(v1::DELETE, "delete the Classic load balancer");
            (self.destroy(&classic.known, change, Regardless, request!(delete))).await?;
            self.deleted(&classic.known);
            self.deleted(&self.view.instances);
        }
        if let Some(network) = &found.network {
            let mut marked = Vec::new();
            for group in &ours {
                if !self.is_found_by_name(group).await? {
                    self.mark_retired(&mut targets, group).await?;
                    marked.push(group);
                }
            }
            let delete = self
                .elb
                .api
                .v2
                .delete_load_balancer()
                .load_balancer_arn(&network.arn);
            let change = self.change(v2::DELETE, "delete the Network load balancer");
            let deletion =
                (self.destroy(&network.known, change, Regardless, request!(delete))).await;
            // An NLB that is protected goes on serving, and a mark fails its health checks.
            if matches!(&deletion, Err(it) if matches!(it.kind, ErrorKind::Rejected | ErrorKind::Denied))
            {
                for group in marked {
                    self.set_health(&mut targets, group, &group.health).await?;
                }
            }
            deletion?;
            self.deleted(&network.known);
        }
        self.note(|notes| notes.leaving = true);
        for group in &ours {
            self.step(self.delete_target_group(&mut targets, group).await)?;
        }
        let leavings = Leavings {
            former_own: own.clone(),
            former_users,
            departed: self.departed(&groups).await?,
            ..Leavings::default()
        };
        self.close_nodes(leavings).await?;
        for id in self.notes().node_groups {
            self.hold(&self.elb.firewall.slot(&id).known, ());
        }
        self.delete_groups(&own).await
    }

    /// The ARNs of the target groups that were made for ports which the Service no longer has.
    async fn stray_target_groups(&self) -> Result<BTreeSet<String>, CloudError> {
        let ticket = self.shared_ticket();
        let (_, all) = self.elb.target_groups(&ticket, self.since()).await?;
        let mut strays = self.notes().target_groups;
        for group in self.loose_namesakes(&all) {
            match strays.contains(&group.arn) || self.is_found_by_name(group).await? {
                true => strays.extend([group.arn.clone()]),
                false => self.note(|notes| notes.namesakes.extend([group.arn.clone()])),
            }
        }
        Ok(strays)
    }

    async fn is_found_by_name(&self, group: &TargetGroup) -> Result<bool, CloudError> {
        let (names, ports, group) = (self.names.clone(), self.ports.clone(), group.clone());
        let search = move || names.lead_to(&group, &ports) || names.lead_to_on_any_port(&group);
        let stopped =
            |_| CloudError::new(ErrorKind::Cancelled, "Stopping", "the provider is stopping");
        tokio::task::spawn_blocking(search).await.map_err(stopped)
    }

    /// The NLBs that are gone, but whose names are on health rules in the cluster's groups.
    async fn departed(&self, groups: &Groups) -> Result<BTreeSet<String>, CloudError> {
        let noted = self.notes().node_groups;
        let groups = groups
            .iter()
            .filter(|it| it.cluster_tagged || noted.contains(&it.id));
        let mut names = BTreeSet::new();
        for group in groups {
            names.extend(group.rules.values().filter_map(|it| health_owner(it)));
        }
        names.remove(self.name());
        let mut departed = BTreeSet::new();
        if names.is_empty() {
            return Ok(departed);
        }
        let (_, listed) = self
            .elb
            .networks(&self.shared_ticket(), self.since())
            .await?;
        let (views, ticket) = (self.elb.views.other_than(self.name()), self.pass.ticket());
        for name in names {
            // What this process has lately made or deleted, reads may not show yet.
            let known = views.get(name).map(|view| &view.network);
            let is_gone = match known.filter(|known| known.may_lag()) {
                Some(known) => known.value().is_none(),
                None if listed.contains_key(name) || !is_for_a_service(name) => false,
                None => self.elb.api.networks(&ticket, Some(name)).await?.is_empty(),
            };
            departed.extend(is_gone.then(|| name.to_owned()));
        }
        Ok(departed)
    }
}
