//! Makes a Network load balancer match its Service. What is new is opened first, and what is old
//! is closed last.

mod fixed;
mod listeners;
mod reach;
mod target_groups;

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::types::{
    LoadBalancerAttribute, LoadBalancerSchemeEnum, LoadBalancerTypeEnum,
};
use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Backends, Failure, ProblemKind, problem},
};

use self::listeners::Wiring;
use super::{
    actions::v2,
    annotations as key,
    api::{network as wire, request},
    model::{Attributes, Front, Listeners, Network, join},
    node_rules::{Leavings, inhabited},
    own_group::Guards,
    problems::blame_the_log,
    survey::{Found, HeldNetwork},
    visit::{Held, Visit},
    wish::Wish,
};

impl Visit {
    pub async fn create_network(
        &self,
        wish: &Wish,
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let subnets = self.place(wish, backends).await?;
        let mappings = fixed::mappings(wish, &subnets)?;
        let groups = self.target_groups(self.since(), &BTreeSet::new()).await?;
        let mut guards = match self.elb.config.network_groups {
            true => self.guards(wish, &BTreeSet::new()).await?,
            false => Guards::default(),
        };
        self.admit_clients(wish, &mut guards).await?;
        let tags = self.tags(&wish.tags, true);
        let create = (self.elb.api.v2.create_load_balancer())
            .name(self.name())
            .r#type(LoadBalancerTypeEnum::Network)
            .set_scheme(wish.internal.then_some(LoadBalancerSchemeEnum::Internal))
            .set_subnet_mappings(Some(mappings))
            .set_security_groups(Some(guards.ids.clone()).filter(|ids| !ids.is_empty()))
            .set_tags(wire::tags(&tags));
        let request = request!(create, |reply| wire::network(
            reply.load_balancers().first()
        )?);
        let subnets = BTreeSet::from_iter(subnets.into_iter().map(|subnet| subnet.id));
        let detail = format!("create a Network load balancer in {}", join(&subnets));
        let change = self.change(v2::CREATE, detail);
        let made = self.write(&self.view.network, change, request).await?;
        let made = made.unwrap_or_else(|| Network {
            front: Front {
                subnets,
                groups: guards.set(),
                ..Front::default()
            },
            ..Network::default()
        });
        let network: HeldNetwork = self.created(&self.view.network, made);
        self.created(&self.view.tags, tags);
        let attributes = self.created(&self.view.network_attributes, Attributes::default());
        let listeners = self.created(&self.view.listeners, Listeners::new());
        let mut wiring = Wiring { listeners, groups };
        let needs = self.needs(wish, &network, Vec::new()).await?;
        self.open_nodes(&needs, &guards.set(), backends).await?;
        self.step(
            self.set_network_attributes(wish, &network, attributes)
                .await,
        )?;
        let by_hand = (self.ensure_listeners(wish, &network, &mut wiring, true, backends)).await?;
        self.announce(&network, &wiring.listeners)?;
        Ok(self
            .shut_out_others(wish, &mut guards, Vec::new(), &by_hand)
            .await?)
    }

    pub async fn update_network(
        &self,
        wish: &Wish,
        (found, mut network): (&Found, HeldNetwork),
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let (listeners, groups) = self.wiring(&network).await?;
        let mut wiring = Wiring { listeners, groups };
        self.announce(&network, &wiring.listeners)?;
        self.step(self.report_fixed(wish, &network).await)?;
        let attached = network.front.groups.clone();
        let mut guards = match self.network_guards(wish, &attached).await {
            Ok(guards) => guards,
            Err(failure) => {
                self.step(Err(failure))?;
                return self.keep_network_reachable(&network, backends).await;
            }
        };
        let admitted = self.step(self.admit_clients(wish, &mut guards).await)?;
        let staying = wiring.forwarded(|port| self.ports.contains(&port));
        let needs = self.needs(wish, &network, staying).await?;
        let opened = self.open_nodes(&needs, &attached, backends).await?;
        let mut former_own = self.own_groups(&self.groups().await?, &attached, wish);
        former_own.retain(|group| !guards.ids.contains(&group.id));
        if admitted && opened && attached != guards.set() {
            self.keep_findable(&former_own).await?;
            self.step(self.set_groups(wish, &mut network, &guards).await)?;
        }
        self.step(self.ensure_network_attributes(wish, &network).await)?;
        self.step(self.ensure_tags(wish, Some(&network.arn)).await)?;
        let may_move = admitted && opened;
        let by_hand =
            (self.ensure_listeners(wish, &network, &mut wiring, may_move, backends)).await?;
        self.announce(&network, &wiring.listeners)?;

        if admitted {
            let open = wiring
                .listeners
                .iter()
                .map(|(port, it)| (&*it.protocol, *port));
            self.step(
                self.shut_out_others(wish, &mut guards, open.collect(), &by_hand)
                    .await,
            )?;
        }
        if !opened || network.front.groups != guards.set() {
            return Ok(());
        }
        // A Classic load balancer of the same name keeps its group.
        let in_use = found.classic.as_ref().map(|it| &it.front.groups);
        former_own.retain(|group| !in_use.is_some_and(|ids| ids.contains(&group.id)));
        let needs = self
            .needs(wish, &network, wiring.forwarded(|_| true))
            .await?;
        let leavings = Leavings {
            needs,
            inhabited: inhabited(backends),
            own: guards.own.as_ref().map(|group| group.id.clone()),
            former_own: former_own.clone(),
            ..Leavings::default()
        };
        self.close_nodes(leavings).await?;
        self.delete_groups(&former_own).await
    }

    /// Gives its hostname once it listens, unless AWS has given it up.
    pub fn announce(&self, network: &Network, listeners: &Listeners) -> Result<(), Failure> {
        if let Some((state, reason)) = &network.trouble {
            let message = format!("AWS reports {} as {state} ({reason})", self.name());
            if state == "failed" {
                let message = format!("{message}. Delete it, and it will be made again");
                return Err(Failure::new(ProblemKind::Unspecified, "", message));
            }
            (self.pass).warn(problem(ProblemKind::Unspecified, "", message));
        }
        if !listeners.is_empty() {
            self.publish(&network.front);
        }
        Ok(())
    }

    /// The groups that an existing NLB is to have.
    async fn network_guards(
        &self,
        wish: &Wish,
        attached: &BTreeSet<String>,
    ) -> Result<Guards, Failure> {
        if self.elb.config.network_groups && !attached.is_empty() {
            return self.guards(wish, attached).await;
        }
        if !wish.groups.is_empty() {
            let why = "AWS cannot add security groups to an NLB that was made without any";
            self.not_in_effect(key::GROUPS, why);
        }
        Ok(self.present_guards(wish, attached).await?)
    }

    async fn present_guards(
        &self,
        wish: &Wish,
        attached: &BTreeSet<String>,
    ) -> Result<Guards, CloudError> {
        let own = self.own_groups(&self.groups().await?, attached, wish);
        let own = own.first().filter(|group| attached.contains(&group.id));
        Ok(Guards {
            ids: attached.iter().cloned().collect(),
            own: own.map(|group| self.hold_group(group)),
            by_hand: BTreeSet::new(),
        })
    }

    async fn set_groups(
        &self,
        wish: &Wish,
        network: &mut HeldNetwork,
        guards: &Guards,
    ) -> Result<(), CloudError> {
        let set = (self.elb.api.v2.set_security_groups())
            .load_balancer_arn(&network.arn)
            .set_security_groups(Some(guards.all()));
        let detail = format!("set the security groups to {}", join(guards.all()));
        let change = self.change(v2::SET_GROUPS, detail);
        self.write(&network.known, change, request!(set)).await?;
        network.edit(|network| network.front.groups = guards.set());
        self.note(|notes| notes.named_groups = Some(wish.named_groups()));
        Ok(())
    }

    async fn ensure_network_attributes(
        &self,
        wish: &Wish,
        network: &Network,
    ) -> Result<(), Failure> {
        let ticket = self.pass.ticket();
        let read = self.elb.api.network_attributes(&ticket, &network.arn);
        let actual = self.recall(&self.view.network_attributes, read).await?;
        self.set_network_attributes(wish, network, actual).await
    }

    async fn set_network_attributes(
        &self,
        wish: &Wish,
        network: &Network,
        mut actual: Held<Attributes>,
    ) -> Result<(), Failure> {
        let wanted = actual.with(&wish.attributes);
        let changed = wire::changed_attributes(&actual, &wanted);
        if changed.is_empty() {
            return Ok(());
        }
        let attribute = |(key, value)| {
            LoadBalancerAttribute::builder()
                .key(key)
                .value(value)
                .build()
        };
        let modify = (self.elb.api.v2.modify_load_balancer_attributes())
            .load_balancer_arn(&network.arn)
            .set_attributes(Some(changed.into_iter().map(attribute).collect()));
        let detail = format!("set {}", join(wanted.differences(&actual)));
        let change = self.change(v2::MODIFY_ATTRIBUTES, detail);
        let modified = self.write(&actual.known, change, request!(modify)).await;
        modified.map_err(|error| blame_the_log(&wanted, error))?;
        actual.edit(|attributes| *attributes = wanted);
        Ok(())
    }
}
