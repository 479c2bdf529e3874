//! A Classic load balancer's listeners. Only a certificate can be changed in place; anything else
//! takes a deletion and a creation, between which the port is closed.

use std::{collections::BTreeSet, ops::RangeInclusive};

use bulkhead_provider_core::cloud::{CloudError, balancing::Failure};

use crate::balancing::{
    actions::v1,
    api::{classic as wire, request},
    by_hand::{Sign, Signs},
    model::{Classic, Port, join},
    own_group::Guards,
    survey::HeldClassic,
    visit::{Regardless, Visit},
    wish::Wish,
};

/// Kubernetes' default. Where the Service shows that it is another, any above the system's counts.
const NODE_PORTS: RangeInclusive<i32> = 30000..=32767;
const USER_PORTS: RangeInclusive<i32> = 1024..=65535;
/// A trial's listener leads from one of these to the same port.
const SPARE_PORTS: RangeInclusive<i32> = 65000..=65535;

/// One of ours leads to a node port, and its rule in the load balancer's own group outlasts it.
pub(super) fn signs(wish: &Wish, classic: &Classic, guards: &Guards) -> Signs {
    let is_default = (wish.ports.iter()).all(|it| NODE_PORTS.contains(&it.node_port));
    let node_ports = if is_default { NODE_PORTS } else { USER_PORTS };
    let own = (guards.own.as_ref()).filter(|it| classic.front.groups.contains(&it.id));
    let has_our_rule = |port| {
        own.is_none_or(|own| {
            (own.plain_rules()).any(|it| it.single_port() == Some(port) && own.has_mtu_rule_for(it))
        })
    };
    let sign = |it: &Port| {
        if it.port == it.node_port && SPARE_PORTS.contains(&it.port) {
            Sign::Ours
        } else if node_ports.contains(&it.node_port) && has_our_rule(it.port) {
            Sign::LikeOurs
        } else {
            Sign::Theirs
        }
    };
    let listeners = classic.listeners.values();
    (listeners.map(|it| (it.port, (it.node_port, sign(it))))).collect()
}

fn is_same(one: &Port, other: &Port) -> bool {
    let arn = |port: &Port| port.certificate.as_ref().map(|arn| arn.to_lowercase());
    differs_in_certificate_at_most(one, other) && arn(one) == arn(other)
}

fn differs_in_certificate_at_most(one: &Port, other: &Port) -> bool {
    let rest = |port: &Port| Port {
        certificate: None,
        ..port.clone()
    };
    rest(one) == rest(other)
}

/// ELB lets no node port be spoken to both with TLS and without.
fn clash(one: &Port, other: &Port) -> bool {
    let is_secure = |port: &Port| matches!(&*port.node_protocol, "SSL" | "HTTPS");
    one.port == other.port
        || (one.node_port == other.node_port && is_secure(one) != is_secure(other))
}

impl Visit {
    pub(super) async fn ensure_classic_listeners(
        &self,
        wish: &Wish,
        classic: &mut HeldClassic,
        by_hand: &BTreeSet<i32>,
    ) -> Result<(), Failure> {
        let mut coming = Vec::new();
        for wanted in &wish.ports {
            let is_there = match classic.listeners.get(&wanted.port) {
                Some(actual) if is_same(actual, wanted) => true,
                Some(actual) if differs_in_certificate_at_most(actual, wanted) => {
                    self.set_certificate(classic, wanted).await?
                }
                _ => false,
            };
            if !is_there {
                coming.push(wanted.clone());
            }
        }
        // One whose node port passes to another goes first, or after a crash it would seem hand-made.
        let in_the_way = |actual: &&Port| {
            let hands_over =
                |to: &Port| to.node_port == actual.node_port && !by_hand.contains(&actual.port);
            coming.iter().any(|it| clash(actual, it) || hands_over(it))
        };
        let going = Vec::from_iter(classic.listeners.values().filter(in_the_way).cloned());
        match (&going[..], &coming[..]) {
            (_, []) => {}
            ([], _) => self.add_listeners(classic, &coming).await?,
            _ => self.replace_listeners(classic, &going, &coming).await?,
        }
        let is_unwanted = |port: &&i32| !wish.has_port(**port) && !by_hand.contains(port);
        let surplus = classic
            .listeners
            .keys()
            .filter(is_unwanted)
            .copied()
            .collect();
        Ok(self.delete_listeners(classic, surplus).await?)
    }

    /// Says no if the IAM policy does not allow it.
    async fn set_certificate(
        &self,
        classic: &mut HeldClassic,
        to: &Port,
    ) -> Result<bool, CloudError> {
        let set = (self.elb.api.v1.set_load_balancer_listener_ssl_certificate())
            .load_balancer_name(self.name())
            .load_balancer_port(to.port)
            .set_ssl_certificate_id(to.certificate.clone());
        let detail = format!("change the certificate of port {}", to.port);
        let change = self.change(v1::SET_CERTIFICATE, detail);
        let write = self.write(&classic.known, change, request!(set));
        let is_set = (self.elb.if_allowed(v1::SET_CERTIFICATE, write).await?).is_some();
        if is_set {
            classic.edit(|classic| drop(classic.listeners.insert(to.port, to.clone())));
        }
        Ok(is_set)
    }

    /// First makes a listener on a spare port, which leads nowhere, to learn whether ELB takes the
    /// certificate and the call. So a mistake closes nothing, however often it is retried.
    async fn replace_listeners(
        &self,
        classic: &mut HeldClassic,
        going: &[Port],
        coming: &[Port],
    ) -> Result<(), CloudError> {
        let all = classic.listeners.values().chain(coming);
        let taken = BTreeSet::from_iter(all.flat_map(|it| [it.port, it.node_port]));
        let spare = SPARE_PORTS
            .rev()
            .find(|it| !taken.contains(it))
            .unwrap_or(65535);
        let secure = coming.iter().find(|it| it.certificate.is_some());
        let trial = Port {
            port: spare,
            node_port: spare,
            ..secure.unwrap_or(&coming[0]).clone()
        };
        self.add_listeners(classic, &[trial]).await?;

        let policies = classic.listener_policies.clone();
        let ports = going.iter().map(|it| it.port).chain([spare]).collect();
        let visit = self.uninterrupted();
        let deleted = visit.delete_listeners(classic, ports).await;
        // A deletion that was not answered may have happened, and making what exists is harmless.
        let replaced = match deleted {
            Ok(()) => visit.add_listeners(classic, coming).await,
            Err(error) if error.kind.is_unsent() => return Err(error),
            Err(error) => Err(error),
        };
        if replaced.is_err() {
            visit.add_listeners(classic, going).await?;
        }
        for old in going {
            let is_alike = |it: &Port| it.protocol == old.protocol;
            let kept = policies.get(&old.port);
            if let Some(kept) =
                kept.filter(|_| classic.listeners.get(&old.port).is_some_and(is_alike))
            {
                (visit.set_listener_policies(classic, old.port, kept.clone())).await?;
            }
        }
        replaced
    }

    async fn add_listeners(
        &self,
        classic: &mut HeldClassic,
        ports: &[Port],
    ) -> Result<(), CloudError> {
        let create = (self.elb.api.v1.create_load_balancer_listeners())
            .load_balancer_name(self.name())
            .set_listeners(Some(wire::listeners(ports)?));
        let change = self.change(v1::CREATE_LISTENERS, format!("listen on {}", join(ports)));
        self.write(&classic.known, change, request!(create)).await?;
        let added = ports.iter().map(|port| (port.port, port.clone()));
        classic.edit(|classic| classic.listeners.extend(added));
        Ok(())
    }

    async fn delete_listeners(
        &self,
        classic: &mut HeldClassic,
        ports: Vec<i32>,
    ) -> Result<(), CloudError> {
        if ports.is_empty() {
            return Ok(());
        }
        let delete = (self.elb.api.v1.delete_load_balancer_listeners())
            .load_balancer_name(self.name())
            .set_load_balancer_ports(Some(ports.clone()));
        let detail = format!("stop listening on {}", join(&ports));
        let change = self.change(v1::DELETE_LISTENERS, detail);
        (self.destroy(&classic.known, change, Regardless, request!(delete))).await?;
        classic.edit(|classic| {
            classic.listeners.retain(|port, _| !ports.contains(port));
            (classic.listener_policies).retain(|port, _| !ports.contains(port));
        });
        Ok(())
    }
}
