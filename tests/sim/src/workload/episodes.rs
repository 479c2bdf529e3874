//! What can befall a machine.

use std::time::Duration;

use bulkhead_proto::v1::InstanceState;
use bulkhead_soak::checker::{Fact, OPT_IN_TAG, POOL_TAG, RIVAL_MARK};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::host::{Host, ready_node};
use crate::{
    clock,
    cloud::TABLES,
    cluster::finalizers,
    faults::LONGEST_READ_LAG,
    random::{chance, one_of, seconds},
    world::State,
};

/// `docs/simulation.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Episode {
    FallsSilent,
    Hidden,
    HiddenWhileReady,
    StopsAndStarts,
    Drifts,
    Reprieved,
    Dies,
    Vanishes,
    Deleted,
    OptsOut,
    Rival,
}

impl Episode {
    pub const ALL: [Self; 11] = [
        Self::FallsSilent,
        Self::Hidden,
        Self::HiddenWhileReady,
        Self::StopsAndStarts,
        Self::Drifts,
        Self::Reprieved,
        Self::Dies,
        Self::Vanishes,
        Self::Deleted,
        Self::OptsOut,
        Self::Rival,
    ];

    pub(super) fn hides(self) -> bool {
        matches!(self, Self::Hidden | Self::HiddenWhileReady)
    }
}

impl Host {
    /// Says whether the machine lives on.
    pub async fn play(&self, episode: Episode) -> bool {
        let Self { world, machine } = self;
        let episode = match episode {
            Episode::OptsOut | Episode::Rival if !machine.opted_in => Episode::Deleted,
            episode => episode,
        };
        world.step(|state| state.count(format!("episode: {episode:?}"), &machine.id));
        match episode {
            Episode::FallsSilent => {
                self.set_ready(false);
                sleep(seconds(5, 30)).await;
                self.set_ready(true);
            }
            Episode::Hidden => self.hide().await,
            Episode::HiddenWhileReady => {
                self.set_hidden(true);
                sleep(seconds(10, 30)).await;
                self.set_hidden(false);
            }
            Episode::StopsAndStarts => {
                self.edit_instance(|it| it.set_state(InstanceState::Stopped));
                self.set_ready(false);
                sleep(seconds(5, 25)).await;
                self.edit_instance(|it| it.set_state(InstanceState::Running));
                self.set_ready(true);
            }
            Episode::Drifts => {
                let pool = format!("pool-{}", clock::elapsed().as_secs());
                self.edit_instance(|it| drop(it.tags.insert(POOL_TAG.into(), pool)));
                world.step(|state| state.set_route(one_of(&TABLES), self.cidr(), None));
            }
            Episode::Reprieved => {
                self.set_doomed(true);
                sleep(seconds(0, 20)).await;
                self.set_doomed(false);
            }
            Episode::Dies | Episode::Vanishes => {
                self.terminate();
                self.set_hidden(episode == Episode::Vanishes);
                sleep(seconds(0, 5)).await;
                self.set_ready(false);
                self.until_node_is_gone().await;
                return false;
            }
            Episode::Deleted if !machine.opted_in => {
                self.register_again_after(seconds(0, 10)).await
            }
            Episode::Deleted | Episode::OptsOut | Episode::Rival => {
                self.retire(episode).await;
                return false;
            }
        }
        true
    }

    pub async fn register_again_after(&self, away: Duration) {
        self.delete_node();
        sleep(away).await;
        self.register_again().await;
    }

    async fn register_again(&self) {
        self.until_node_is_gone().await;
        self.record(Fact::RegisteredAgain);
        self.register();
    }

    /// The machine shows again after a while, or at the worst moment: as its Node is deleted.
    async fn hide(&self) {
        self.set_ready(false);
        self.record(Fact::Hidden);
        self.set_hidden(true);
        let deleted = self.world.until(|state| self.is_deleted(state));
        let _ = timeout(seconds(5, 90), deleted).await;
        self.set_hidden(false);
        self.record(Fact::Shown);
        sleep(seconds(0, 5)).await;
        if self.is_deleted(&self.world.state()) {
            self.register_again().await;
        } else {
            self.set_ready(true);
            self.record(Fact::Recovered);
        }
    }

    /// The owner deletes the Node of a machine that has opted in.
    async fn retire(&self, episode: Episode) {
        let Self { world, machine } = self;
        let is_held = |state: &State| {
            self.node(state)
                .is_some_and(|it| !finalizers(&it).is_empty())
        };
        world.until(is_held).await;
        match episode {
            Episode::OptsOut => {
                self.record(Fact::OptedOut);
                self.edit_instance(|it| drop(it.tags.remove(OPT_IN_TAG)));
                sleep(LONGEST_READ_LAG).await;
                self.delete_node();
            }
            Episode::Rival => self.delete_beside_a_rival().await,
            _ => self.delete_node(),
        }
        self.until_node_is_gone().await;
        if episode == Episode::OptsOut {
            return self.terminate();
        }
        world.step(|state| {
            if !state.cloud.instance(&machine.id).is_terminated() {
                let fault = format!("{machine} was released before its machine had ended");
                state.checker.never_settled(&[fault]);
            }
        });
    }

    async fn delete_beside_a_rival(&self) {
        let Self { world, machine } = self;
        let name = format!("rival-of-{}", machine.id);
        let mut rival = ready_node(&name, RIVAL_MARK, &machine.id);
        if chance(0.3) {
            rival["status"]["addresses"] =
                json!([{"type": "InternalIP", "address": machine.address}]);
        } else {
            rival["spec"]["providerID"] = json!(machine.provider_id);
            rival["metadata"]["labels"]["bulkhead.internal/ignore"] =
                chance(0.5).to_string().into();
        }
        self.record(Fact::RivalCame);
        world.step(|state| state.cluster.create(rival));
        sleep(seconds(0, 5)).await;
        self.delete_node();
        sleep(seconds(5, 20)).await;
        self.record(Fact::RivalLeft);
        let _gone = world.step(|state| state.cluster.delete_node(&name, &Value::Null));
    }
}
