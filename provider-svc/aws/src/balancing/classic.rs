//! Makes a Classic load balancer match its Service. What is new is opened first, and what is old
//! is closed last.

mod listeners;
mod policies;
mod zones;

use std::collections::BTreeSet;

use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Backends, Failure, hostname},
};

use super::{
    actions::v1,
    api::{classic as wire, request},
    firewall::Groups,
    model::{Attributes, Classic, Front, Members, Subnet, join},
    node_rules::{Leavings, inhabited},
    own_group::Guards,
    problems::blame_the_log,
    rules::{Needs, Rule},
    survey::{Found, HeldClassic},
    visit::{Held, Visit},
    wish::Wish,
};

impl Visit {
    pub async fn create_classic(
        &self,
        wish: &Wish,
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let subnets = self.place(wish, backends).await?;
        let mut guards = self.guards(wish, &BTreeSet::new()).await?;
        self.admit_clients(wish, &mut guards).await?;
        let mut classic = self.make_classic(wish, &subnets, &guards).await?;
        let members = self.created::<_, Members>(&self.view.instances, Members::default());
        let attributes = self.created(&self.view.classic_attributes, Attributes::default());
        self.publish(&classic.front);
        let needs = needs(guards.ids.clone());
        self.open_nodes(&needs, &guards.set(), backends).await?;
        // Clients would be misunderstood without the proxy protocol, so backends come after it.
        let none = BTreeSet::new();
        self.ensure_backend_policies(wish, &mut classic, &none)
            .await?;
        self.step(self.ensure_tls_policy(wish, &mut classic).await)?;
        self.step(self.ensure_health(wish, &mut classic).await)?;
        self.step(self.set_classic_attributes(wish, attributes).await)?;
        backends.fill(&self.pool(None, members.known)).await?;
        Ok(self
            .shut_out_others(wish, &mut guards, Vec::new(), &none)
            .await?)
    }

    pub async fn update_classic(
        &self,
        wish: &Wish,
        (found, mut classic): (&Found, HeldClassic),
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let attached = classic.front.groups.clone();
        let mut guards = match self.guards(wish, &attached).await {
            Ok(guards) => guards,
            Err(failure) => {
                self.step(Err(failure))?;
                return self.keep_classic_reachable(wish, &classic, backends).await;
            }
        };
        let by_hand = self.listeners_by_hand(wish, &listeners::signs(wish, &classic, &guards));
        let needs = needs(guards.ids.clone());
        let admitted = self.step(self.admit_clients(wish, &mut guards).await)?;
        let opened = self.open_nodes(&needs, &attached, backends).await?;
        let groups = self.groups().await?;
        let mut former_own = self.own_groups(&groups, &attached, wish);
        let mut former_users = self.notes().former_groups;
        if admitted && opened && attached != guards.set() {
            former_users.extend(self.users_with_a_rule(&groups, &attached, wish));
            self.note(|notes| notes.former_groups.clone_from(&former_users));
            self.step(self.apply_groups(wish, &mut classic, &guards).await)?;
        }
        if self.has_the_scheme(wish, &classic.front) {
            self.step(self.ensure_zones(wish, &mut classic).await)?;
        }
        if self.step(
            self.ensure_backend_policies(wish, &mut classic, &by_hand)
                .await,
        )? {
            self.step(
                self.ensure_classic_listeners(wish, &mut classic, &by_hand)
                    .await,
            )?;
            // Once more, for the node ports that are out of use by now.
            self.step(
                self.ensure_backend_policies(wish, &mut classic, &by_hand)
                    .await,
            )?;
        }
        self.step(self.ensure_tls_policy(wish, &mut classic).await)?;
        self.step(self.ensure_health(wish, &mut classic).await)?;
        self.step(self.ensure_classic_attributes(wish).await)?;
        self.step(self.ensure_tags(wish, None).await)?;

        if admitted {
            let open = classic.listeners.keys().map(|port| ("TCP", *port));
            self.step(
                self.shut_out_others(wish, &mut guards, open.collect(), &by_hand)
                    .await,
            )?;
        }
        // An NLB of the same name keeps its group and its rules.
        if classic.front.groups != guards.set() || found.network.is_some() {
            return Ok(());
        }
        former_own.retain(|group| !guards.ids.contains(&group.id));
        former_users.retain(|id| !guards.ids.contains(id));
        let leavings = Leavings {
            needs,
            inhabited: inhabited(backends),
            own: guards.own.as_ref().map(|group| group.id.clone()),
            former_own: former_own.clone(),
            former_users,
            ..Leavings::default()
        };
        self.close_nodes(leavings).await?;
        self.delete_groups(&former_own).await
    }

    /// Lets it reach new Nodes through the groups that it has, and changes nothing else.
    pub async fn keep_classic_reachable(
        &self,
        wish: &Wish,
        classic: &Classic,
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let (groups, attached) = (self.groups().await?, &classic.front.groups);
        let own = self.own_groups(&groups, attached, wish);
        let mut sources = Vec::from_iter(attached.iter().cloned());
        sources.sort_by_cached_key(|id| {
            let is_in_use = (groups.iter()).any(|it| it.rules.contains_key(&Rule::all_from(id)));
            (own.iter().all(|group| group.id != *id), !is_in_use)
        });
        self.open_nodes(&needs(sources), attached, backends).await?;
        Ok(())
    }

    /// The user's groups that a rule on the Nodes' groups may have been made for.
    pub fn users_with_a_rule(
        &self,
        groups: &Groups,
        attached: &BTreeSet<String>,
        wish: &Wish,
    ) -> BTreeSet<String> {
        let own = self.own_groups(groups, attached, wish);
        let has_own = own.iter().any(|group| attached.contains(&group.id));
        let could_lead = |id: &&String| {
            !wish.extra_groups.contains(id) || groups.get(id).is_some_and(|it| it.cluster_tagged)
        };
        let ours = attached - &self.groups_by_hand(wish, groups, attached);
        let ids = ours.iter().filter(|_| !has_own).filter(could_lead);
        ids.cloned().collect()
    }

    pub fn publish(&self, front: &Front) {
        if !front.hostname.is_empty() {
            self.pass.publish(vec![hostname(&front.hostname)]);
        }
    }

    async fn make_classic(
        &self,
        wish: &Wish,
        subnets: &[Subnet],
        guards: &Guards,
    ) -> Result<HeldClassic, CloudError> {
        let subnets = Vec::from_iter(subnets.iter().map(|subnet| subnet.id.clone()));
        let tags = self.tags(&wish.tags, true);
        let create = (self.elb.api.v1.create_load_balancer())
            .load_balancer_name(self.name())
            .set_scheme(wish.internal.then(|| "internal".to_owned()))
            .set_listeners(Some(wire::listeners(&wish.ports)?))
            .set_subnets(Some(subnets.clone()))
            .set_security_groups(Some(guards.ids.clone()))
            .set_tags(Some(wire::tags(&tags)?));
        let (ports, places) = (join(&wish.ports), join(&subnets));
        let detail = format!("create a Classic load balancer in {places}, with {ports}");
        let change = self.change(v1::CREATE, detail);
        let request = request!(create, |reply| reply.dns_name);
        let made = self.write(&self.view.classic, change, request).await?;
        let classic = Classic {
            front: Front {
                name: self.name().to_owned(),
                hostname: made.flatten().unwrap_or_default(),
                vpc: self.elb.api.vpc.clone(),
                internal: wish.internal,
                subnets: subnets.into_iter().collect(),
                groups: guards.set(),
            },
            listeners: wish.ports.iter().map(|it| (it.port, it.clone())).collect(),
            ..Classic::default()
        };
        self.created(&self.view.tags, tags);
        Ok(self.created(&self.view.classic, classic))
    }

    async fn apply_groups(
        &self,
        wish: &Wish,
        classic: &mut HeldClassic,
        guards: &Guards,
    ) -> Result<(), CloudError> {
        let apply = (self.elb.api.v1.apply_security_groups_to_load_balancer())
            .load_balancer_name(self.name())
            .set_security_groups(Some(guards.all()));
        let detail = format!("set the security groups to {}", join(guards.all()));
        let change = self.change(v1::APPLY_GROUPS, detail);
        self.write(&classic.known, change, request!(apply)).await?;
        classic.edit(|classic| classic.front.groups = guards.set());
        self.note(|notes| notes.named_groups = Some(wish.named_groups()));
        Ok(())
    }

    async fn ensure_health(
        &self,
        wish: &Wish,
        classic: &mut HeldClassic,
    ) -> Result<(), CloudError> {
        let health = &wish.health;
        // A check of a node port that a failed edit has not put to use would fail every backend.
        let leads_there = |port| Some(port) == health.port;
        let is_early = wish.ports.iter().any(|it| leads_there(it.node_port))
            && !(classic.listeners.values()).any(|it| leads_there(it.node_port));
        if classic.health.as_ref() == Some(health) || is_early {
            return Ok(());
        }
        let configure = (self.elb.api.v1.configure_health_check())
            .load_balancer_name(self.name())
            .health_check(wire::health_check(health)?);
        let change = self.change(v1::CONFIGURE_HEALTH, format!("check {health}"));
        (self.write(&classic.known, change, request!(configure))).await?;
        classic.edit(|classic| classic.health = Some(health.clone()));
        Ok(())
    }

    async fn ensure_classic_attributes(&self, wish: &Wish) -> Result<(), Failure> {
        let ticket = self.pass.ticket();
        let read = self.elb.api.classic_attributes(&ticket, self.name());
        let actual = self.recall(&self.view.classic_attributes, read).await?;
        self.set_classic_attributes(wish, actual).await
    }

    async fn set_classic_attributes(
        &self,
        wish: &Wish,
        mut actual: Held<Attributes>,
    ) -> Result<(), Failure> {
        let wanted = actual.with(&wish.attributes);
        if wanted == *actual {
            return Ok(());
        }
        let modify = (self.elb.api.v1.modify_load_balancer_attributes())
            .load_balancer_name(self.name())
            .load_balancer_attributes(wire::attributes(&wanted)?);
        let detail = format!("set {}", join(wanted.differences(&actual)));
        let change = self.change(v1::MODIFY_ATTRIBUTES, detail);
        let modified = self.write(&actual.known, change, request!(modify)).await;
        modified.map_err(|error| blame_the_log(&wanted, error))?;
        actual.edit(|attributes| *attributes = wanted);
        Ok(())
    }
}

fn needs(sources: Vec<String>) -> Needs {
    Needs {
        sources,
        ..Needs::default()
    }
}
