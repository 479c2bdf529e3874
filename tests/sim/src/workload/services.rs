//! Services and their owners.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    balancers::{Balancer, EXTERNAL, INVALID, Parts},
    clock,
    random::{chance, one_of, seconds},
    service_rules::{FINALIZER, uid},
    world::{State, World},
};

/// `docs/simulation.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceEpisode {
    Edited,
    Misspelt,
    HandedOver,
    Retyped,
    Replaced,
    ChangedByHand,
    DeletedByHand,
}

impl ServiceEpisode {
    pub const ALL: [Self; 7] = [
        Self::Edited,
        Self::Misspelt,
        Self::HandedOver,
        Self::Retyped,
        Self::Replaced,
        Self::ChangedByHand,
        Self::DeletedByHand,
    ];
}

/// One that has its load balancer already, and two that are other controllers'. Nobody edits them.
pub(super) fn add_bystanders(state: &mut State) {
    let mut adopted = service("adopted");
    adopted["metadata"]["finalizers"] = json!([FINALIZER]);
    adopted["status"] = json!({"loadBalancer": {"ingress": [{"hostname": "adopted"}]}});
    let owner = uid(&state.cluster.create(adopted)).to_owned();
    let balancer = Balancer {
        hostname: "adopted".into(),
        port: 80,
        members: BTreeSet::new(),
    };
    let parts = Parts {
        has_group: true,
        balancer: Some(balancer),
        ..Parts::default()
    };
    state.cloud.balancers.insert(owner.clone(), parts);
    state.service_rules.adopted.insert(owner);

    let (mut classed, mut external) = (service("classed"), service("external"));
    classed["spec"]["loadBalancerClass"] = "other.example/class".into();
    external["metadata"]["annotations"][EXTERNAL] = "true".into();
    state.cluster.create(classed);
    state.cluster.create(external);
}

/// One Service, and each that takes its name. No episode begins after `end`.
pub(super) async fn own(world: &World, name: &str, episodes: &[ServiceEpisode], end: Duration) {
    sleep(seconds(0, 20)).await;
    world.step(|state| state.cluster.create(service(name)));
    loop {
        // Often while the last change is still being carried out.
        sleep(if chance(0.4) {
            seconds(0, 2)
        } else {
            seconds(2, 15)
        })
        .await;
        if clock::elapsed() >= end {
            return;
        }
        play(world, name, one_of(episodes)).await;
    }
}

async fn play(world: &World, name: &str, episode: ServiceEpisode) {
    world.step(|state| state.count(format!("episode: {episode:?}"), name));
    let edit = |patch: Value| world.step(|state| state.cluster.edit_service(name, &patch));
    let annotate =
        |key: &str, value: Value| edit(json!({"metadata": {"annotations": {key: value}}}));
    let by_hand = |change: fn(&mut Option<Balancer>)| {
        world.step(|state| {
            let parts = (state.cloud.balancers).get_mut(uid(&state.cluster.services[name]));
            parts.into_iter().for_each(|it| change(&mut it.balancer));
        });
    };
    match episode {
        ServiceEpisode::Edited => {
            edit(json!({"spec": {"ports": [{"port": fastrand::u16(81..90)}]}}))
        }
        ServiceEpisode::Misspelt => annotate(INVALID, json!(chance(0.6).then_some("it is wrong"))),
        ServiceEpisode::HandedOver => annotate(EXTERNAL, json!(chance(0.6).then_some("true"))),
        ServiceEpisode::Retyped => {
            edit(json!({"spec": {"type": "ClusterIP"}, "status": {"loadBalancer": null}}));
            sleep(seconds(0, 8)).await;
            edit(json!({"spec": {"type": "LoadBalancer"}}));
        }
        ServiceEpisode::Replaced => {
            world.step(|state| state.cluster.delete_service(name));
            world
                .until(|state| !state.cluster.services.contains_key(name))
                .await;
            world.step(|state| state.cluster.create(service(name)));
        }
        ServiceEpisode::ChangedByHand => by_hand(|balancer| {
            if let Some(balancer) = balancer {
                balancer.port = 1;
                balancer.members.pop_first();
            }
        }),
        ServiceEpisode::DeletedByHand => by_hand(|balancer| *balancer = None),
    }
}

fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]},
        "status": {},
    })
}
