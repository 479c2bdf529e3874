//! Finds what the cloud has for a Service, reading only what the view lacks.

use std::{collections::BTreeSet, time::Duration};

use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Failure, ProblemKind},
};
use futures::future::try_join;
use tokio::time::Instant;

use super::{
    api::network::Attached,
    firewall::Groups,
    model::{Classic, Front, Kind, Listeners, Network, TargetGroup, TargetGroups},
    visit::{Held, Visit},
};

/// An older listing may be from before the deletion of a load balancer whose view is forgotten.
const OLDEST_LISTING: Duration = Duration::from_secs(300);

pub(super) type HeldClassic = Held<Classic, Option<Classic>>;
pub(super) type HeldNetwork = Held<Network, Option<Network>>;

/// Both exist if the Service's type was changed under an old release of upstream.
pub(super) struct Found {
    pub classic: Option<HeldClassic>,
    pub network: Option<HeldNetwork>,
}

impl Found {
    /// The kind that serves a Service which asks for `asked`.
    pub fn kind(&self, asked: Kind) -> Kind {
        match (&self.classic, &self.network) {
            (Some(_), None) => Kind::Classic,
            (None, Some(_)) => Kind::Network,
            _ => asked,
        }
    }

    pub fn fronts(&self) -> impl Iterator<Item = &Front> {
        let classic = self.classic.iter().map(|it| &it.front);
        classic.chain(self.network.iter().map(|it| &it.front))
    }

    pub fn groups(&self) -> BTreeSet<String> {
        self.fronts().flat_map(|it| it.groups.clone()).collect()
    }
}

fn recent(since: Instant) -> Instant {
    (Instant::now().checked_sub(OLDEST_LISTING)).map_or(since, |oldest| oldest.max(since))
}

impl Visit {
    pub async fn find(&self) -> Result<Found, Failure> {
        let (view, since) = (&self.view, self.since());
        let due = [
            view.classic.due(since),
            view.instances.due(since),
            view.network.due(since),
        ];
        if let Some(since) = due.into_iter().flatten().max() {
            // Another replica may have opened ports meanwhile.
            view.notes.lock().opened = None;
            // After a surprise, one Service's trouble must not cost a listing of them all.
            let is_alone = self.notes().surprised_at > view.classic.read_at();
            if is_alone || !self.find_in_listings(since).await? {
                self.find_by_name().await?;
            }
        }
        self.hold(&view.instances, ());
        let classic = self.hold(&view.classic, view.classic.value());
        let network = self.hold(&view.network, view.network.value());
        let found = Found {
            classic: Option::clone(&classic).map(|it| self.hold(&view.classic, it)),
            network: Option::clone(&network).map(|it| self.hold(&view.network, it)),
        };
        let ours = &self.elb.api.vpc;
        let vpcs = Vec::from_iter(found.fronts().map(|front| front.vpc.clone()));
        if let Some(other) = vpcs
            .iter()
            .find(|it| !ours.is_empty() && !it.is_empty() && *it != ours)
        {
            let name = self.name();
            let message = format!(
                "the load balancer {name} is in {other}, and the cluster in {ours}, so it is left \
                 alone. Check the provider's --vpc-id"
            );
            return Err(Failure::new(ProblemKind::Invalid, "", message));
        }
        Ok(found)
    }

    /// Says whether either kind is there. Only a read that names it shows that it is not.
    async fn find_in_listings(&self, since: Instant) -> Result<bool, CloudError> {
        let (ticket, since) = (self.shared_ticket(), recent(since));
        // Both are awaited to their ends, since others may be waiting for either.
        let (classics, networks) = tokio::join!(
            self.elb.classics(&ticket, since),
            self.elb.networks(&ticket, since)
        );
        let ((classics_at, classics), (networks_at, networks)) = (classics?, networks?);
        let (classic, network) = (classics.get(self.name()), networks.get(self.name()));
        if classic.is_none() && network.is_none() {
            return Ok(false);
        }
        let (view, (classic, members)) = (&self.view, classic.cloned().unzip());
        view.classic.offer(classics_at, classic);
        (view.instances).offer(classics_at, members.unwrap_or_default());
        (view.network).offer(networks_at, network.map(|it| it.0.clone()));
        Ok(true)
    }

    pub async fn find_by_name(&self) -> Result<(), CloudError> {
        let (api, ticket, name) = (&self.elb.api, self.pass.ticket(), self.name());
        let began = Instant::now();
        let reads = try_join(
            api.classics(&ticket, Some(name)),
            api.networks(&ticket, Some(name)),
        );
        let (mut classics, mut networks) = Box::pin(reads).await?;
        let (view, (classic, members)) = (&self.view, classics.remove(name).unzip());
        view.classic.offer(began, classic);
        view.instances.offer(began, members.unwrap_or_default());
        (view.network).offer(began, networks.remove(name).map(|it| it.0));
        Ok(())
    }

    /// An NLB's listeners, and the Service's target groups.
    pub async fn wiring(
        &self,
        network: &Network,
    ) -> Result<(Held<Listeners>, Held<TargetGroups>), CloudError> {
        let (view, ticket) = (&self.view, self.pass.ticket());
        let read = self.elb.api.listeners(&ticket, &network.arn);
        let listeners = self.recall(&view.listeners, read).await?;
        let mut groups = self.target_groups(self.since(), &BTreeSet::new()).await?;
        let forwarded = BTreeSet::from_iter(listeners.values().flat_map(|it| it.targets.clone()));
        if !forwarded.iter().all(|arn| groups.contains_key(arn)) {
            let since = view.listeners.read_at().unwrap_or_else(Instant::now);
            groups = self.target_groups(since, &forwarded).await?;
        }
        if !self.pass.is_dry_run() {
            (view.targets.lock()).retain(|arn, _| groups.contains_key(arn));
        }
        Ok((listeners, groups))
    }

    /// Those that its NLB forwards to, and those that nothing does but which are provably the
    /// Service's or among `also`.
    pub async fn target_groups(
        &self,
        since: Instant,
        also: &BTreeSet<String>,
    ) -> Result<Held<TargetGroups>, CloudError> {
        let known = &self.view.target_groups;
        if let Some(since) = known.due(since) {
            let ticket = self.shared_ticket();
            let (began, all) = self.elb.target_groups(&ticket, recent(since)).await?;
            let noted = self.notes().target_groups;
            let attached = all.iter().filter(|(group, users)| match &users[..] {
                [] => noted.contains(&group.arn) || also.contains(&group.arn),
                users => users.iter().any(|user| user == self.name()),
            });
            let loose = self.loose_namesakes(&all).into_iter();
            let loose = loose.filter(|group| self.names.lead_to(group, &self.ports));
            let mine = attached.map(|(group, _)| group).chain(loose);
            known.offer(began, mine.map(|it| (it.arn.clone(), it.clone())).collect());
        }
        Ok(self.hold(known, known.value()))
    }

    /// The target groups that nothing forwards to, that are named or marked like the Service's, and
    /// that are not known to be another's.
    pub fn loose_namesakes<'a>(&self, all: &'a [Attached]) -> Vec<&'a TargetGroup> {
        let (vpc, prefix) = (&self.elb.api.vpc, &self.names.prefix);
        let retired = self.names.retired_path();
        let loose = all.iter().filter(|(group, users)| {
            users.is_empty()
                && (group.name.starts_with(prefix) || group.health.path == retired)
                && (vpc.is_empty() || group.vpc == *vpc)
        });
        let mut loose = Vec::from_iter(loose.map(|(group, _)| group));
        if !loose.is_empty() {
            let mut others = self.notes().namesakes;
            for view in self.elb.views.other_than(self.name()).values() {
                let notes = view.notes.lock();
                others.extend(notes.target_groups.iter().cloned());
            }
            loose.retain(|group| !others.contains(&group.arn));
        }
        loose
    }

    /// Whether a target group that its NLB forwards to was made for the Service, not by hand.
    pub fn made(&self, group: &TargetGroup) -> bool {
        group.of_instances && self.names.may_be_ours(&group.name)
    }

    /// As [`made`](Self::made), or one of the user's that serves a port of the Service.
    pub fn uses(&self, group: &TargetGroup) -> bool {
        let serves = || {
            let listeners = self.view.listeners.value();
            let forwards = |port| {
                listeners
                    .get(port)
                    .is_some_and(|it| it.targets.contains(&group.arn))
            };
            let mut ports = self.ports.iter().zip(&self.node_ports);
            let has_served = self.view.notes.lock().borrowed.contains(&group.arn);
            ports.any(|(port, to)| forwards(port) && (*to == group.port || has_served))
        };
        self.made(group) || (group.of_instances && serves())
    }

    pub async fn groups(&self) -> Result<Groups, CloudError> {
        self.groups_with(self.since(), &BTreeSet::new()).await
    }

    pub async fn groups_with(
        &self,
        since: Instant,
        expected: &BTreeSet<&String>,
    ) -> Result<Groups, CloudError> {
        let (elb, ticket) = (&self.elb, self.shared_ticket());
        Box::pin(elb.firewall.groups(&elb.api, &ticket, since, expected)).await
    }
}
