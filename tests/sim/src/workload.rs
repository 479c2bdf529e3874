//! Machines, Services and their owners: who comes when, and what befalls each.

mod episodes;
mod host;
mod services;

use std::{sync::Arc, time::Duration};

use bulkhead_soak::checker::FOREIGN_MARK;
use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use self::host::Host;
pub use self::{episodes::Episode, services::ServiceEpisode};
use crate::{
    clock,
    random::{chance, one_of, seconds, some_of},
    world::World,
};

pub(crate) struct Workload {
    world: Arc<World>,
    /// No episode begins after this.
    end: Duration,
    episodes: Vec<Episode>,
    /// The share of machines that opt in to termination.
    opted_in: f64,
    /// When the first machines' Nodes are deleted together, and how long they stay away.
    purge: Option<(Duration, Duration)>,
}

impl Workload {
    /// A machine that is hidden next to a blackout looks gone for longer than the checker knows,
    /// so no schedule has both.
    pub fn new(world: Arc<World>, end: Duration, has_blackouts: bool) -> Self {
        let possible = Episode::ALL
            .into_iter()
            .filter(|it| !(has_blackouts && it.hides()));
        let purge = chance(0.4).then(|| (seconds(15, 30), seconds(1, 6)));
        Self {
            world,
            end,
            episodes: some_of(&Vec::from_iter(possible)),
            opted_in: if purge.is_some() {
                0.1
            } else {
                one_of(&[0.3, 0.8])
            },
            purge,
        }
    }

    /// Ends when every episode has.
    pub async fn run(&self) {
        self.world.step(|state| {
            state.cluster.create(json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": "foreign", "annotations": {FOREIGN_MARK: "true"}},
                "spec": {"providerID": "other://1"},
                "status": {},
            }));
        });
        let first = if self.purge.is_some() {
            8
        } else {
            fastrand::u32(2..=5)
        };
        let places = (0..first + 4).map(|number| self.fill_place(number < first, number > 0));
        self.world.step(services::add_bystanders);
        let episodes = some_of(&ServiceEpisode::ALL);
        let owners =
            ["web", "api", "mail"].map(|it| services::own(&self.world, it, &episodes, self.end));
        futures::join!(join_all(places), join_all(owners));
    }

    /// One machine, and each that replaces it. Not all may vanish: with none of the cluster in
    /// sight, the controller rightly keeps every Node for ever.
    async fn fill_place(&self, from_the_start: bool, may_vanish: bool) {
        if !from_the_start {
            sleep(self.end.mul_f64(fastrand::f64())).await;
        }
        let mut host = Host::launch(&self.world, chance(self.opted_in), None, from_the_start);
        if let Some((at, away)) = self
            .purge
            .filter(|_| from_the_start && !host.machine.opted_in)
        {
            sleep(at).await;
            host.register_again_after(away).await;
        }
        loop {
            sleep(seconds(1, 15)).await;
            host.set_ready(true);
            sleep(seconds(0, 15)).await;
            if clock::elapsed() >= self.end {
                return;
            }
            let episode = match one_of(&self.episodes) {
                Episode::Vanishes if !may_vanish => Episode::Dies,
                episode => episode,
            };
            if !host.play(episode).await {
                let namesake = chance(0.5).then_some(&host);
                if namesake.is_some() {
                    // While reads show the last machine alive, its name is not free.
                    sleep(seconds(8, 10)).await;
                }
                host = Host::launch(&self.world, chance(self.opted_in), namesake, false);
            }
        }
    }
}
