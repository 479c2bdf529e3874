//! The rules that let a load balancer reach the Nodes. They are added before the listeners change
//! and removed after, with one writer at a time for each group.

use std::{collections::BTreeSet, sync::Arc};

use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Backends, Failure, ProblemKind, problem},
};

use super::{
    firewall::Groups,
    model::join,
    rules::{Group, Needs, Rule},
    sharing::StillUnneeded,
    visit::Visit,
};

/// How many instances a warning names.
const NAMED: usize = 5;

/// What decides which of a load balancer's rules may go.
#[derive(Default)]
pub(super) struct Leavings {
    pub needs: Needs,
    /// The groups that any Node is in, if that is known.
    pub inhabited: Option<BTreeSet<String>>,
    /// Its own group, and those that it had.
    pub own: Option<String>,
    pub former_own: Vec<Arc<Group>>,
    pub former_users: BTreeSet<String>,
    /// NLBs that are gone, and whose rules were kept for others' sake.
    pub departed: BTreeSet<String>,
}

pub(super) fn inhabited(backends: &dyn Backends) -> Option<BTreeSet<String>> {
    let instances = backends.of_every_node()?;
    let ids = BTreeSet::from_iter(instances.iter().flat_map(|it| &it.security_group_ids));
    Some(ids.into_iter().cloned().collect())
}

/// Its one group with the cluster's tag, or else its only group.
fn group_of<'a>(instance: &'a Instance, groups: &Groups) -> Option<&'a String> {
    let ids = &instance.security_group_ids;
    let mut tagged = (ids.iter()).filter(|id| groups.get(id).is_some_and(|it| it.cluster_tagged));
    match (tagged.next(), tagged.next(), &ids[..]) {
        (Some(only), None, _) | (None, _, [only]) => Some(only),
        _ => None,
    }
}

impl Visit {
    /// `attached` are the load balancer's present groups. Says whether every rule is there.
    pub async fn open_nodes(
        &self,
        needs: &Needs,
        attached: &BTreeSet<String>,
        backends: &dyn Backends,
    ) -> Result<bool, Failure> {
        if self.elb.config.leave_node_groups {
            return Ok(true);
        }
        let (groups, targets) = self.node_groups(attached, backends).await?;
        let notes = self.notes();
        let is_new = notes.needs.as_ref() != Some(needs) || notes.node_groups != targets;
        self.note(|notes| {
            (notes.needs, notes.node_groups) = (Some(needs.clone()), targets.clone())
        });
        let mut is_open = true;
        for listed in targets.iter().filter_map(|id| groups.get(id)) {
            // A removal that began before the new needs were noted may be under way.
            if !is_new && needs.missing_from(&self.hold_group(listed)).is_empty() {
                continue;
            }
            let _writer = self.writer_of(listed).await;
            let mut group = self.hold_group(listed);
            let missing = needs.missing_from(&group);
            is_open &= self.step(self.authorize(&mut group, missing).await)?;
        }
        Ok(is_open)
    }

    async fn writer_of(&self, group: &Group) -> Option<tokio::sync::OwnedMutexGuard<()>> {
        let writer = self.elb.firewall.slot(&group.id).writer;
        match self.pass.is_dry_run() {
            true => None,
            false => Some(writer.lock_owned().await),
        }
    }

    /// The backends' groups, and those that let the load balancer in already and may still hold
    /// a backend that is draining or not known.
    async fn node_groups(
        &self,
        attached: &BTreeSet<String>,
        backends: &dyn Backends,
    ) -> Result<(Groups, BTreeSet<String>), CloudError> {
        let (wanted, inhabited) = (backends.wanted(), inhabited(backends));
        let expected = BTreeSet::from_iter(wanted.iter().flat_map(|it| &it.security_group_ids));
        let groups = self.groups_with(self.since(), &expected).await?;
        let noted = self.notes().node_groups;
        let opened = groups.iter().filter(|group| {
            let admits = |id: &String| group.rules.contains_key(&Rule::all_from(id));
            inhabited.as_ref().is_none_or(|ids| ids.contains(&group.id))
                && (noted.contains(&group.id)
                    || group.rules_of(self.name()).next().is_some()
                    || (group.cluster_tagged && attached.iter().any(admits)))
        });
        let mut targets = BTreeSet::from_iter(opened.map(|group| &group.id));
        targets.extend(wanted.iter().filter_map(|it| group_of(it, &groups)));
        let unclear = wanted.iter().filter(|instance| {
            let ids = &instance.security_group_ids;
            !ids.is_empty() && !ids.iter().any(|id| targets.contains(id))
        });
        let unclear = join(unclear.take(NAMED).map(|instance| &instance.id));
        if !unclear.is_empty() {
            let message = format!(
                "the load balancer may not reach {unclear}, since it is not clear which security \
                 group should let it in. Give exactly one of each instance's groups the tag {}",
                self.elb.api.cluster.key()
            );
            self.pass.warn(problem(ProblemKind::Backend, "", message));
        }
        let targets = targets.into_iter().cloned().collect();
        Ok((groups, targets))
    }

    /// Removes the load balancer's rules that neither it nor anything else needs.
    pub async fn close_nodes(&self, mut leavings: Leavings) -> Result<(), CloudError> {
        if self.elb.config.leave_node_groups {
            return Ok(());
        }
        let groups = self.groups().await?;
        for id in leavings.former_users.clone() {
            let (api, ticket) = (&self.elb.api, self.pass.ticket());
            let is_named = groups
                .iter()
                .any(|group| group.id != id && group.admits(&id));
            // The rule is also for what else is in the group, as the Nodes' rule for each other is.
            if !is_named
                || api.has_instances(&ticket, &id).await?
                || api.has_an_alb(&ticket, &id).await?
            {
                leavings.former_users.remove(&id);
            }
        }
        let notes = self.notes();
        self.note(|notes| notes.needs = Some(leavings.needs.clone()));
        for listed in groups.iter() {
            let is_noted = notes.node_groups.contains(&listed.id);
            let surplus = |group: &Group| leavings.surplus(self.name(), group, is_noted);
            // One that is kept for another's sake costs no read at each pass.
            if (self.unneeded(listed, surplus(listed), self.since()).await?).is_empty() {
                continue;
            }
            let _writer = self.writer_of(listed).await;
            let mut group = self.hold_group(listed);
            let rules = self.unneeded(&group, surplus(&group), self.began).await?;
            let last_look = || StillUnneeded {
                visit: self.clone(),
                group: listed.clone(),
                rules: rules.clone(),
            };
            let going = group.with_idle_mtu_rules(rules.clone());
            self.revoke(&mut group, going, last_look).await?;
        }
        self.note(|notes| notes.former_groups.clear());
        Ok(())
    }
}

impl Leavings {
    /// `is_noted`: we have seen a backend in this group.
    fn surplus(&self, balancer: &str, group: &Group, is_noted: bool) -> BTreeSet<Rule> {
        let is_vacant = (self.inhabited.as_ref()).is_some_and(|ids| !ids.contains(&group.id));
        let is_the_clusters = group.cluster_tagged || is_noted;
        let is_wanted =
            |rule| self.needs.rules.contains_key(rule) || self.needs.tolerated.contains(rule);
        let described = (group.rules_of(balancer)).filter(|it| is_vacant || !is_wanted(*it));
        let departed = self
            .departed
            .iter()
            .flat_map(|name| group.health_rules_of(name));
        let mut surplus = BTreeSet::from_iter(described.chain(departed).cloned());
        for (rule, description) in &group.rules {
            let is_as_ours = |id: &String| description.is_empty() && *rule == Rule::all_from(id);
            let names_a_former = self.former_own.iter().any(|former| {
                is_as_ours(&former.id) || (group.cluster_tagged && rule.names(&former.id))
            });
            let mut idle = (self.own.iter().filter(|_| is_vacant)).chain(&self.former_users);
            if (names_a_former || (is_the_clusters && idle.any(is_as_ours)))
                && !rule.names(&group.id)
            {
                surplus.insert(rule.clone());
            }
        }
        surplus
    }
}
