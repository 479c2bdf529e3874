//! A load balancer's security groups: the user's, and the one that is made for it.

use std::{collections::BTreeSet, sync::Arc};

use aws_sdk_ec2::types::{ResourceType, TagSpecification};
use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Change, Failure, ProblemKind, problem},
};

use super::{
    annotations::{self as key, quote},
    api::{request, vpc},
    firewall::Groups,
    ingress::HeldGroup,
    model::{Kind, Pairs, join},
    names::{NETWORK_GROUP_DESCRIPTION, RETIRED_TAG},
    problems::invalid,
    rules::{Group, Rule, Source, openings},
    visit::{Regardless, Visit},
    wish::Wish,
};
use crate::actions::{CREATE_SECURITY_GROUP, CREATE_TAGS, DELETE_SECURITY_GROUP};

/// The groups that a load balancer is to have.
#[derive(Default)]
pub(super) struct Guards {
    /// The first is the one that a rule on the Nodes' groups is to name.
    pub ids: Vec<String>,
    pub own: Option<HeldGroup>,
    /// Those that stay besides.
    pub by_hand: BTreeSet<String>,
}

impl Guards {
    pub fn set(&self) -> BTreeSet<String> {
        self.all().into_iter().collect()
    }

    pub fn all(&self) -> Vec<String> {
        self.ids.iter().chain(&self.by_hand).cloned().collect()
    }
}

impl Visit {
    /// The groups that were made for this load balancer, attached ones first. One that is attached
    /// counts whatever its hash, since `--cluster-name` may have changed.
    pub fn own_groups(
        &self,
        groups: &Groups,
        attached: &BTreeSet<String>,
        wish: &Wish,
    ) -> Vec<Arc<Group>> {
        let own = groups.iter().filter(|group| {
            let looks_ours = attached.contains(&group.id)
                && group.cluster_tagged
                && group.name.starts_with(&self.names.prefix)
                && group.description == NETWORK_GROUP_DESCRIPTION
                && !wish.groups.contains(&group.id)
                && !wish.extra_groups.contains(&group.id);
            // The AWS Load Balancer Controller would give its group for this Service the same name.
            let may_be_anothers = group.name.starts_with(&self.names.prefix)
                && !group.cluster_tagged
                && !attached.contains(&group.id);
            looks_ours || (self.is_findable(group) && !may_be_anothers)
        });
        let mut own = Vec::from_iter(own.cloned());
        own.sort_by_key(|group| !attached.contains(&group.id));
        own
    }

    fn is_findable(&self, group: &Group) -> bool {
        let for_classic = group.name.strip_prefix("k8s-elb-");
        self.names.network_groups.contains(&group.name)
            || [for_classic, group.retired_from.as_deref()].contains(&Some(self.name()))
    }

    /// Checks the user's groups, and makes the load balancer's own if it is to have one.
    pub async fn guards(
        &self,
        wish: &Wish,
        attached: &BTreeSet<String>,
    ) -> Result<Guards, Failure> {
        let mut groups = self.groups().await?;
        for (field, ids) in [
            (key::GROUPS, &wish.groups),
            (key::EXTRA_GROUPS, &wish.extra_groups),
        ] {
            for id in ids.iter().filter(|id| !attached.contains(*id)) {
                if groups.get(id).is_none() {
                    groups = self.groups_with(self.began, &BTreeSet::new()).await?;
                }
                if groups.get(id).is_none() {
                    let is_default = self.elb.config.classic_group.as_ref() == Some(id);
                    let field = if is_default {
                        "ElbSecurityGroup"
                    } else {
                        field
                    };
                    let why = format!("{} is no security group of the cluster's VPC", quote(id));
                    return Err(invalid(field, why));
                }
            }
        }
        let mut guards = Guards {
            by_hand: self.groups_by_hand(wish, &groups, attached),
            ..Guards::default()
        };
        for id in &guards.by_hand {
            self.tell_it_stays(format!("the security group {id}"));
        }
        if wish.groups.is_empty() {
            let mut own = self.own_groups(&groups, attached, wish).into_iter();
            let is_classic = |group: &Group| group.name == self.names.classic_group();
            let own = match own.find(|it| is_classic(it) == (wish.kind == Kind::Classic)) {
                Some(group) => self.hold_group(&group),
                None => self.create_group(wish).await?,
            };
            guards.ids.push(own.id.clone());
            guards.own = Some(own);
        }
        for id in wish.groups.iter().chain(&wish.extra_groups) {
            if !guards.ids.contains(id) {
                guards.ids.push(id.clone());
            }
        }
        if guards.own.is_none() {
            (guards.ids).sort_by_key(|id| !groups.get(id).is_some_and(|it| it.cluster_tagged));
        }
        Ok(guards)
    }

    async fn create_group(&self, wish: &Wish) -> Result<HeldGroup, CloudError> {
        let (name, description) = match wish.kind {
            Kind::Classic => {
                let (name, service) = (self.name(), &self.names.service);
                let description = format!("Security group for Kubernetes ELB {name} ({service})");
                (self.names.classic_group(), description)
            }
            Kind::Network => {
                let name = self.names.network_groups[0].clone();
                (name, NETWORK_GROUP_DESCRIPTION.to_owned())
            }
        };
        let tags = TagSpecification::builder()
            .resource_type(ResourceType::SecurityGroup)
            .set_tags(vpc::tags(&self.tags(&wish.tags, false)));
        let create = (self.elb.api.ec2.create_security_group())
            .vpc_id(&self.elb.api.vpc)
            .group_name(&name)
            .description(&description)
            .tag_specifications(tags.build());
        let request = request!(create, |reply| {
            (reply.group_id)
                .ok_or_else(|| CloudError::bad_reply("the reply lacks the group's ID"))?
        });
        let change = Change::new(CREATE_SECURITY_GROUP, &name, "create the security group");
        // The group has no ID yet. A doubt about the load balancer holds a deletion up as well.
        let id = self.write(&self.view.classic, change, request).await?;
        let group = Arc::new(Group {
            id: id.clone().unwrap_or_else(|| name.clone()),
            name,
            description,
            cluster_tagged: true,
            ..Group::default()
        });
        if id.is_some() {
            self.elb.firewall.created(group.clone());
        }
        Ok(self.hold_group(&group))
    }

    /// Lets the Service's clients in.
    pub async fn admit_clients(&self, wish: &Wish, guards: &mut Guards) -> Result<(), CloudError> {
        let Some(group) = &mut guards.own else {
            return Ok(());
        };
        if !group.cluster_tagged {
            let tags = self.tags(&Pairs::new(), false);
            self.tag_group(group, &tags, "put the cluster's tag back")
                .await?;
            group.edit(|group| Arc::make_mut(group).cluster_tagged = true);
        }
        self.note(|notes| {
            notes
                .opened
                .iter_mut()
                .for_each(|it| it.extend(&self.ports))
        });
        let mut missing = for_clients(wish, []);
        missing.retain(|rule| !group.rules.contains_key(rule));
        let missing = missing.into_iter().map(|rule| (rule, String::new()));
        self.authorize(group, missing.collect()).await
    }

    /// Revokes our rules that the spec does not allow. `open` are the ports that still have
    /// listeners, with their protocols, and those `by_hand` keep their rules as they are.
    pub async fn shut_out_others(
        &self,
        wish: &Wish,
        guards: &mut Guards,
        mut open: Vec<(&str, i32)>,
        by_hand: &BTreeSet<i32>,
    ) -> Result<(), CloudError> {
        let Some(group) = &mut guards.own else {
            return Ok(());
        };
        // Upstream also opens a port that has no node port.
        let unserved = self.ports.iter().filter(|port| !wish.has_port(**port));
        open.extend(unserved.map(|port| ("TCP", *port)));
        let (wanted, opened) = (for_clients(wish, open), self.notes().opened);
        // A new rule may be for a listener that no read has shown yet.
        let is_theirs =
            |port| by_hand.contains(&port) || opened.as_ref().is_some_and(|it| !it.contains(&port));
        let (mut ports, mut mtu) = (BTreeSet::new(), BTreeSet::new());
        for rule in group.plain_rules().filter(|it| !wanted.contains(it)) {
            match rule.single_port() {
                None => drop(mtu.insert(rule.clone())),
                Some(port) if is_theirs(port) => {}
                Some(_) if group.has_mtu_rule_for(rule) => drop(ports.insert(rule.clone())),
                Some(port) if !wish.has_port(port) => {}
                // This is no addition to the source ranges, but the end of them.
                Some(_) if rule.is_from_anywhere() => drop(ports.insert(rule.clone())),
                Some(_) => self.tell_it_stays(format!("the rule for {rule} in {}", group.id)),
            }
        }
        // The MTU rules go last, since they show that the others are ours.
        self.revoke(group, ports, || Regardless).await?;
        self.revoke(group, mtu, || Regardless).await?;
        let opened = wanted
            .iter()
            .filter_map(Rule::single_port)
            .filter(|it| !by_hand.contains(it));
        self.note(|notes| notes.opened = Some(opened.collect()));
        Ok(())
    }

    /// Comes before these are detached, after which only a name or a tag leads to them.
    pub async fn keep_findable(&self, own: &[Arc<Group>]) -> Result<(), CloudError> {
        for group in own.iter().filter(|group| !self.is_findable(group)) {
            let (mut group, name) = (self.hold_group(group), self.name().to_owned());
            let tags = Pairs::from([(RETIRED_TAG.to_owned(), name.clone())]);
            self.tag_group(&group, &tags, "mark it for deletion")
                .await?;
            group.edit(|group| Arc::make_mut(group).retired_from = Some(name));
        }
        Ok(())
    }

    async fn tag_group(
        &self,
        group: &HeldGroup,
        tags: &Pairs,
        why: &str,
    ) -> Result<(), CloudError> {
        let tag = self.elb.api.ec2.create_tags().resources(&group.id);
        let request = request!(tag.set_tags(vpc::tags(tags)));
        let change = Change::new(CREATE_TAGS, &group.id, why);
        self.write(&group.known, change, request).await.map(drop)
    }

    /// Deletes own groups that are detached, once our rules that name them are gone.
    pub async fn delete_groups(&self, own: &[Arc<Group>]) -> Result<(), Failure> {
        for group in own {
            let (group, id) = (self.hold_group(group), &group.id);
            if !group.cluster_tagged {
                let message =
                    format!("the security group {id} lacks the cluster's tag, so it stays");
                self.pass.warn(problem(ProblemKind::InUse, "", message));
                continue;
            }
            if let Some(other) = self.borrower_of(id).await? {
                let message = format!(
                    "the security group {id} stays, since the load balancer {other} has it"
                );
                self.pass.warn(problem(ProblemKind::InUse, "", message));
                continue;
            }
            let delete = self.elb.api.ec2.delete_security_group().group_id(id);
            let change = Change::new(DELETE_SECURITY_GROUP, id, "delete the security group");
            let deletion = (self.destroy(&group.known, change, Regardless, request!(delete))).await;
            if self.released(deletion)? {
                self.deleted(&group.known);
                continue;
            }
            let groups = self.groups().await?;
            let naming = groups.iter().filter(|it| it.id != *id && it.admits(id));
            let naming = join(naming.map(|group| &group.id));
            if !naming.is_empty() {
                let message = format!(
                    "the security group {id} cannot be deleted while rules in {naming} name it. \
                     Remove those"
                );
                return Err(Failure::new(ProblemKind::InUse, "", message));
            }
        }
        Ok(())
    }
}

/// The rules for the Service's ports, and for those of `also`.
fn for_clients<'a>(
    wish: &'a Wish,
    also: impl IntoIterator<Item = (&'a str, i32)>,
) -> BTreeSet<Rule> {
    let ports = wish.ports.iter().map(|port| (&*port.protocol, port.port));
    let mut rules = openings(ports.chain(also), &wish.ranges);
    rules.extend(wish.ranges.iter().map(|it| Rule::mtu(Source::Range(*it))));
    rules
}
