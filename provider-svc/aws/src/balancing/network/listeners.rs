//! An NLB's listeners. Each is changed in place, and moves to another target group only when that
//! has its rules, its attributes and its targets.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::types::{Action, ActionTypeEnum, Certificate};
use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{BackendPool, Backends, Failure, ProblemKind},
};

use crate::balancing::{
    actions::v2,
    api::{network as wire, request},
    by_hand::{Sign, Signs},
    model::{Listener, Listeners, Network, Port, TargetGroup, TargetGroups},
    visit::{Held, Regardless, Visit},
    wish::Wish,
};

pub(super) struct Wiring {
    pub listeners: Held<Listeners>,
    pub groups: Held<TargetGroups>,
}

impl Wiring {
    /// The target groups that the listeners on some ports forward to.
    pub fn forwarded(&self, from: impl Fn(i32) -> bool) -> Vec<TargetGroup> {
        let listeners = self.listeners.iter().filter(|(port, _)| from(**port));
        let arns = BTreeSet::from_iter(listeners.flat_map(|(_, it)| &it.targets));
        (arns
            .into_iter()
            .filter_map(|arn| self.groups.get(arn).cloned()))
        .collect()
    }

    fn forwards(&self, from: impl Fn(i32) -> bool, to: &TargetGroup) -> bool {
        (self.listeners.iter()).any(|(port, it)| from(*port) && it.targets.contains(&to.arn))
    }
}

impl Visit {
    /// The group for a port: if it can be, the one that it has, or else one of ours that is in use.
    fn pick<'a>(&self, wiring: &'a Wiring, port: &Port) -> Option<&'a TargetGroup> {
        let has = |group: &TargetGroup| wiring.forwards(|from| from == port.port, group);
        let fitting = wiring.groups.values().filter(|group| {
            group.of_instances
                && (group.port, &group.protocol) == (port.node_port, &port.node_protocol)
                && (self.made(group) || has(group))
        });
        fitting.max_by_key(|it| (has(it), wiring.forwards(|_| true, it)))
    }

    /// One of ours forwards to a single group of ours, which was most often named for its port.
    fn signs(&self, wish: &Wish, wiring: &Wiring) -> Signs {
        let sign = |port: i32| match &wiring.forwarded(|from| from == port)[..] {
            [group] if !self.made(group) => (group.port, Sign::Theirs),
            [group] if wish.has_port(port) || self.names.lead_to(group, &[port]) => {
                (group.port, Sign::Ours)
            }
            [group] => (group.port, Sign::LikeOurs),
            _ => (0, Sign::Theirs),
        };
        wiring.listeners.keys().map(|it| (*it, sign(*it))).collect()
    }

    /// Without `may_move`, the rules for the new spec are not all there, so ports are only added.
    /// Gives the ports of the listeners that were added by hand.
    pub(super) async fn ensure_listeners(
        &self,
        wish: &Wish,
        network: &Network,
        wiring: &mut Wiring,
        may_move: bool,
        backends: &dyn Backends,
    ) -> Result<BTreeSet<i32>, Failure> {
        let by_hand = self.listeners_by_hand(wish, &self.signs(wish, wiring));
        let mut is_complete = may_move;
        for port in &wish.ports {
            if may_move || !wiring.listeners.contains_key(&port.port) {
                let ensured = self.ensure_port(wish, (network, port), wiring, backends);
                is_complete &= self.step(Box::pin(ensured).await)?;
            }
        }
        let is_unwanted = |port: &&i32| !wish.has_port(**port) && !by_hand.contains(port);
        for port in Vec::from_iter(wiring.listeners.keys().filter(is_unwanted).copied()) {
            if is_complete {
                self.step(self.remove_listener(wiring, port).await)?;
            }
        }
        let picked = Vec::from_iter(wish.ports.iter().filter_map(|port| self.pick(wiring, port)));
        let idle = wiring.groups.values().filter(|group| {
            !picked.contains(group) && !wiring.forwards(|_| true, group) && self.made(group)
        });
        for group in Vec::from_iter(idle.cloned()) {
            self.step(self.delete_target_group(&mut wiring.groups, &group).await)?;
        }
        Ok(by_hand)
    }

    async fn ensure_port(
        &self,
        wish: &Wish,
        (network, port): (&Network, &Port),
        wiring: &mut Wiring,
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let old = wiring.forwarded(|from| from == port.port);
        let (group, targets) = match self.pick(wiring, port).cloned() {
            Some(group) => (group.clone(), self.view.targets(&group.arn)),
            None => (self.create_target_group(wish, (network, port), &mut wiring.groups)).await?,
        };
        // Once a listener has left a group, its name may not lead to it.
        for group in old.iter().chain([&group]).filter(|it| self.uses(it)) {
            let arn = [group.arn.clone()];
            match self.made(group) {
                true => self.note(|notes| notes.target_groups.extend(arn)),
                false => self.note(|notes| notes.borrowed.extend(arn)),
            }
        }
        let is_live = wiring.forwards(|_| true, &group);
        let tuned = self
            .tune_target_group(wish, &group, &targets, &mut wiring.groups)
            .await;
        if is_live {
            self.step(tuned)?;
            self.hold(&targets.members, ());
        } else {
            tuned?;
            let ticket = self.pass.ticket();
            (self.recall(&targets.members, self.elb.api.targets(&ticket, &group))).await?;
            let pool = self.pool(Some(&group), targets.members);
            backends.fill(&pool).await?;
            let has_targets =
                |it: &TargetGroup| !self.view.targets(&it.arn).members.value().ids().is_empty();
            if pool.members().is_empty() && old.iter().any(has_targets) && !self.pass.is_dry_run() {
                let message = format!(
                    "port {} keeps its old node port until a Node can be registered in {}",
                    port.port, group.name
                );
                return Err(Failure::new(ProblemKind::Backend, "", message));
            }
        }
        Ok(self
            .put_listener(wish, (network, port), &group, &mut wiring.listeners)
            .await?)
    }

    async fn put_listener(
        &self,
        wish: &Wish,
        (network, port): (&Network, &Port),
        group: &TargetGroup,
        listeners: &mut Held<Listeners>,
    ) -> Result<(), CloudError> {
        let actual = listeners.get(&port.port);
        let tls_policy = wish
            .tls_policy
            .clone()
            .filter(|_| port.certificate.is_some());
        let is_aimed = actual.is_some_and(|it| it.targets.contains(&group.arn));
        let is_alike = actual.is_some_and(|it| {
            (&it.protocol, &it.certificate) == (&port.protocol, &port.certificate)
                && (tls_policy.is_none() || it.tls_policy == tls_policy)
        });
        if is_aimed && is_alike {
            return Ok(());
        }
        let certificate = |arn: &String| vec![Certificate::builder().certificate_arn(arn).build()];
        let forward = Action::builder().r#type(ActionTypeEnum::Forward);
        let forward = vec![forward.target_group_arn(&group.arn).build()];
        let (action, request) = match actual {
            None => {
                let create = (self.elb.api.v2.create_listener())
                    .load_balancer_arn(&network.arn)
                    .port(port.port)
                    .protocol(port.protocol.as_str().into())
                    .set_certificates(port.certificate.as_ref().map(certificate))
                    .set_ssl_policy(tls_policy)
                    .set_default_actions(Some(forward))
                    .set_tags(wire::tags(&self.tags(&wish.tags, true)));
                let request = request!(create, |reply| wire::listener(reply.listeners().first())?);
                (v2::CREATE_LISTENER, request)
            }
            Some(actual) => {
                let modify = (self.elb.api.v2.modify_listener())
                    .listener_arn(&actual.arn)
                    .port(port.port)
                    .protocol(port.protocol.as_str().into())
                    .set_certificates(port.certificate.as_ref().map(certificate))
                    .set_ssl_policy(tls_policy)
                    .set_default_actions((!is_aimed).then_some(forward));
                let request = request!(modify, |reply| wire::listener(reply.listeners().first())?);
                (v2::MODIFY_LISTENER, request)
            }
        };
        let change = self.change(action, format!("listen on {port}, through {}", group.name));
        let made = self.write(&listeners.known, change, request).await?;
        let made = made.unwrap_or_else(|| Listener {
            protocol: port.protocol.clone(),
            targets: [group.arn.clone()].into(),
            ..Listener::default()
        });
        listeners.edit(|listeners| drop(listeners.insert(port.port, made)));
        Ok(())
    }

    async fn remove_listener(&self, wiring: &mut Wiring, port: i32) -> Result<(), CloudError> {
        let groups = wiring.forwarded(|from| from == port);
        for group in groups.iter().filter(|group| self.made(group)) {
            self.note(|notes| notes.target_groups.extend([group.arn.clone()]));
            let is_shared = wiring.forwards(|from| from != port, group);
            if !is_shared && !self.names.lead_to(group, &self.ports) {
                self.mark_retired(&mut wiring.groups, group).await?;
            }
        }
        let listeners = &mut wiring.listeners;
        let delete = self
            .elb
            .api
            .v2
            .delete_listener()
            .listener_arn(&listeners[&port].arn);
        let change = self.change(v2::DELETE_LISTENER, format!("stop listening on {port}"));
        (self.destroy(&listeners.known, change, Regardless, request!(delete))).await?;
        listeners.edit(|listeners| drop(listeners.remove(&port)));
        Ok(())
    }
}
