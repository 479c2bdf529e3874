//! Faults that need machines of their own, and their steps in one order.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Admission, NodeExt, ProxyMode, TestNode, WEBHOOK_LABEL, Webhook};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use tokio::time::sleep;

use super::{NodeLost, Slot, api};
use crate::checker::{FOREIGN_MARK, Fact, Machine, RIVAL_MARK};
use crate::cloud;
use crate::stage::{OUTSIDE_LABEL, Replica, Stage};

/// A scene waits for the services, and has failed if it takes this many graces.
const PATIENCE: u32 = 60;
/// Longer than the shortest drain, and than an authority's excuse for a late write.
const TIME_TO_ERR: Duration = Duration::from_secs(10);
const DRAIN_TAINT: &str = "bulkhead.internal/terminating";
const NEWCOMERS: usize = 3;
/// Half of their routes must use up a burst, and the rest outlast a leader's authority.
const CROWD: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scene {
    /// The standby misses Nodes that join, and then takes the Lease.
    LostWatch,
    /// The leader is frozen with route deletions queued, and their Nodes register again.
    FrozenLeader,
    /// EC2 denies an opted-in machine until its Node has been deleted, and then shows it.
    FalseAbsence,
    /// An opted-in Node is deleted while its machine has a second Node, of each class.
    Rivals,
    /// A webhook hangs for some Nodes, while another joins and leaves.
    HangingWebhook,
    /// A webhook puts a joining Node's taint back.
    UndoingWebhook,
}

/// A scene could not be played to its end, which is a violation. What it broke is still broken.
#[derive(Debug, thiserror::Error)]
#[error("a scene could not go on")]
pub(crate) struct Stuck;

#[derive(Clone, Copy)]
enum Rival {
    Ours,
    Ignored,
    OutsideSelector,
    Unclaimed,
}

/// Plays one scene after another, and keeps the machines that stay between them.
pub(crate) struct Scenes<'a> {
    stage: &'a Stage,
    slot: Slot<'a>,
    /// `LostWatch` gives their pod CIDRs to its next ones.
    newcomers: Vec<Machine>,
    /// `FrozenLeader` uses them again, since their routes take long to make.
    crowd: Vec<Machine>,
}

impl<'a> Scenes<'a> {
    pub fn new(stage: &'a Stage, lane: u16) -> Self {
        let slot = Slot::new(stage, stage.options.nodes + lane);
        stage.set_busy(slot.number, None);
        Self {
            stage,
            slot,
            newcomers: Vec::new(),
            crowd: Vec::new(),
        }
    }

    pub async fn play(&mut self, scene: Scene, scope: usize, lasts: Duration) -> Result<()> {
        self.slot.scope = scope;
        let patience = self.stage.pace.grace * PATIENCE;
        let played = async {
            match scene {
                Scene::LostWatch => self.lost_watch(lasts).await,
                Scene::FrozenLeader => self.frozen_leader(lasts).await,
                Scene::FalseAbsence => self.false_absence().await,
                Scene::Rivals => self.rivals(lasts).await,
                Scene::HangingWebhook => self.hanging_webhook(lasts).await,
                Scene::UndoingWebhook => self.undoing_webhook(lasts).await,
            }
        };
        let played = tokio::time::timeout(patience, played).await;
        let doing = self
            .stage
            .set_busy(self.slot.number, None)
            .unwrap_or_default();
        let why = match played {
            Ok(Err(error)) if error.is::<NodeLost>() => "lost a Node",
            Ok(ended) => return ended,
            Err(_) => "did not end",
        };
        self.stage
            .checker()
            .never_settled(&[format!("{scene:?} {why}: {doing}")]);
        Err(Stuck.into())
    }

    async fn lost_watch(&mut self, lasts: Duration) -> Result<()> {
        let stage = self.stage;
        let [leader, standby] = &stage.controllers;
        let last = std::mem::take(&mut self.newcomers);
        self.dismiss(&last).await?;
        stage.standby_link.set(ProxyMode::Refuse).await?;
        for number in 0..NEWCOMERS {
            let cidr = last.get(number).map(|machine| machine.cidr.clone());
            let cidr = cidr.unwrap_or_else(|| self.slot.new_cidr());
            self.newcomers
                .push(self.slot.launch_machine(&cidr, true, false));
        }
        self.join_routed(&self.newcomers).await?;
        sleep(stage.pace.renew_deadline + lasts).await;

        let api_server = stage.api_server_turn.lock().await;
        leader.end(true).await?;
        // The standby's watch can resume only if the API server still has its version.
        stage.restart_api_server(Duration::ZERO).await?;
        stage.standby_link.set(ProxyMode::Pass).await?;
        let leads = async || Ok(standby.leads().await);
        self.slot
            .wait(&self.newcomers[0], "the standby to lead", leads)
            .await?;
        drop(api_server);
        sleep(stage.pace.grace).await;
        stage.start_again(leader).await
    }

    async fn frozen_leader(&mut self, lasts: Duration) -> Result<()> {
        if self.crowd.is_empty() {
            // In the first scope they are backends too.
            self.slot.scope = 0;
            self.crowd = self.launch(CROWD, true, false);
            self.join_routed(&self.crowd).await?;
        }
        let (stage, slot, crowd) = (self.stage, &self.slot, &self.crowd);
        let known = async |wanted: bool| {
            for machine in crowd {
                let has = async || Ok(stage.checker().knows_node(&machine.node_name) == wanted);
                slot.wait(machine, "the checker's watch", has).await?;
            }
            anyhow::Ok(())
        };
        self.wait_until_routed(crowd).await?;
        known(true).await?;
        let all = self.routes_to(crowd);
        try_join_all(crowd.iter().map(|machine| slot.delete_node(machine))).await?;
        known(false).await?;
        let half_gone = async || Ok(self.routes_to(crowd) <= all / 2);
        slot.wait(&crowd[0], "half of the routes to go", half_gone)
            .await?;

        let leader = self.leader().await;
        leader.service.freeze()?;
        let again = crowd.iter().map(|machine| async move {
            slot.register(machine, joining(machine)).await?;
            slot.record(machine, Fact::RegisteredAgain);
            anyhow::Ok(())
        });
        try_join_all(again).await?;
        sleep(stage.pace.renew_deadline + TIME_TO_ERR + lasts).await;
        leader.service.thaw()
    }

    async fn false_absence(&mut self) -> Result<()> {
        let machine = &self.launch(1, false, true)[0];
        let (slot, ec2) = (&self.slot, self.stage.account_of(machine));
        slot.register(machine, joining(machine)).await?;
        slot.wait_for_finalizer(machine).await?;
        slot.set_ready(machine, false).await?;
        slot.record(machine, Fact::Hidden);
        ec2.set_hidden(&machine.id, true);
        let is_deleted = async || Ok(super::unharmed(slot.node(machine).await?).is_err());
        slot.wait(machine, "its Node's deletion", is_deleted)
            .await?;
        ec2.set_hidden(&machine.id, false);
        slot.record(machine, Fact::Shown);
        slot.write_off(machine).await?;
        ec2.purge(&machine.id);
        Ok(())
    }

    async fn rivals(&mut self, lasts: Duration) -> Result<()> {
        let kinds = [
            Rival::Ours,
            Rival::Ignored,
            Rival::OutsideSelector,
            Rival::Unclaimed,
        ];
        let machines = self.launch(kinds.len(), false, true);
        let pairs = machines.iter().zip(kinds);
        try_join_all(pairs.map(|(machine, kind)| self.rival(machine, kind, lasts))).await?;
        Ok(())
    }

    /// As after a change of host name: the old Node falls silent, and its owner deletes it.
    async fn rival(&self, machine: &Machine, kind: Rival, lasts: Duration) -> Result<()> {
        let (slot, nodes) = (&self.slot, self.stage.cluster.nodes());
        slot.register(machine, joining(machine)).await?;
        slot.wait_for_finalizer(machine).await?;
        let name = machine.node_name.split('.').next().unwrap_or_default();
        let node = TestNode::named(name).annotation(RIVAL_MARK, &machine.id);
        let foreign = |node: TestNode| {
            node.provider_id(&machine.provider_id)
                .annotation(FOREIGN_MARK, "true")
        };
        let node = match kind {
            Rival::Ours => node.provider_id(&machine.provider_id),
            Rival::Ignored => foreign(node).label("bulkhead.internal/ignore", "true"),
            Rival::OutsideSelector => foreign(node).label(OUTSIDE_LABEL, "true"),
            Rival::Unclaimed => node,
        };
        api::create(&nodes, &node.into()).await?;
        slot.record(machine, Fact::RivalCame);
        slot.set_ready(machine, false).await?;
        slot.record(machine, Fact::Drained);
        slot.delete_node(machine).await?;
        sleep(TIME_TO_ERR + lasts).await;
        // A drain that has begun gets the time to end, also on a starved machine.
        for _ in 0..30 {
            let node = slot.node(machine).await?;
            if !node.is_some_and(|node| node.has_taint(DRAIN_TAINT)) {
                break;
            }
            sleep(Duration::from_secs(1)).await;
        }

        slot.record(machine, Fact::RivalLeft);
        api::delete(&nodes, name).await?;
        slot.wait_until_gone(machine).await?;
        slot.retire(machine);
        self.stage.account_of(machine).purge(&machine.id);
        Ok(())
    }

    async fn hanging_webhook(&mut self, lasts: Duration) -> Result<()> {
        let count = usize::from(self.stage.options.nodes / 10).clamp(3, 200);
        let (covered, bystander) = (
            self.launch(count, false, false),
            self.launch(1, false, false),
        );
        let webhook = self
            .cover(&covered, Admission::HangThenFail { seconds: 30 })
            .await?;
        sleep(lasts).await;

        let (slot, bystander) = (&self.slot, &bystander[0]);
        slot.register(bystander, joining(bystander)).await?;
        slot.wait_for_node(bystander, "initialization", Node::has_joined)
            .await?;
        slot.permit(bystander, Fact::Died).await?;
        self.stage.account_of(bystander).terminate(&bystander.id);
        slot.set_ready(bystander, false).await?;
        slot.wait_until_gone(bystander).await?;
        self.stage.account_of(bystander).purge(&bystander.id);
        self.uncover(&covered, webhook).await
    }

    async fn undoing_webhook(&mut self, lasts: Duration) -> Result<()> {
        for admission in [Admission::RestoreTaintAndStamp, Admission::RestoreTaint] {
            let (covered, began) = (self.launch(1, false, false), self.stage.now());
            let webhook = self.cover(&covered, admission).await?;
            sleep(self.stage.pace.grace / 2 + lasts / 2).await;
            let (name, time) = (&covered[0].node_name, self.stage.now() - began);
            self.stage
                .checker()
                .see_undone_writes(name, webhook.calls(), time);
            self.uncover(&covered, webhook).await?;
        }
        Ok(())
    }

    /// Registers the machines under a new webhook, and waits until a write meets it.
    async fn cover(&self, machines: &[Machine], admission: Admission) -> Result<Webhook> {
        let (stage, group) = (self.stage, &machines[0].id);
        let api_server = stage.api_server_turn.lock().await;
        let name = format!("{group}.soak.example");
        let webhook = Webhook::start(&stage.cluster, &name, group, admission).await?;
        drop(api_server);
        for machine in machines {
            let node = joining(machine).label(WEBHOOK_LABEL, group);
            self.slot.register(machine, node).await?;
        }
        let is_called = async || Ok(webhook.calls() > 0);
        self.slot
            .wait(&machines[0], "a write to its Node", is_called)
            .await?;
        Ok(webhook)
    }

    /// Without the webhook, the machines must join after all.
    async fn uncover(&self, machines: &[Machine], webhook: Webhook) -> Result<()> {
        let api_server = self.stage.api_server_turn.lock().await;
        webhook.remove(&self.stage.cluster).await?;
        drop(api_server);
        for machine in machines {
            self.slot
                .wait_for_node(machine, "initialization", Node::has_joined)
                .await?;
        }
        self.dismiss(machines).await
    }

    fn launch(&mut self, count: usize, routed: bool, opted_in: bool) -> Vec<Machine> {
        let one = |_| {
            let cidr = self.slot.new_cidr();
            self.slot.launch_machine(&cidr, routed, opted_in)
        };
        (0..count).map(one).collect()
    }

    async fn join_routed(&self, machines: &[Machine]) -> Result<()> {
        for machine in machines {
            self.slot.register(machine, joining(machine)).await?;
        }
        self.wait_until_routed(machines).await
    }

    async fn wait_until_routed(&self, machines: &[Machine]) -> Result<()> {
        let all = machines.len() * self.stage.checker().tables(machines[0].scope).ours.len();
        let has_all = async || Ok(self.routes_to(machines) == all);
        self.slot.wait(&machines[0], "routes", has_all).await
    }

    /// How many of their routes the tables hold. They are all of one scope.
    fn routes_to(&self, machines: &[Machine]) -> usize {
        let tables = self.stage.checker().tables(machines[0].scope).ours.clone();
        let held = tables.iter().map(|table| {
            let routes = cloud::routes(self.stage.account_of(&machines[0]), table);
            let target = |machine: &Machine| routes.get(&machine.cidr)?.instance_id.as_ref();
            machines
                .iter()
                .filter(|it| target(it) == Some(&it.id))
                .count()
        });
        held.sum()
    }

    async fn leader(&self) -> &'a Replica {
        loop {
            for replica in &self.stage.controllers {
                if replica.leads().await {
                    return replica;
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Their owner deletes their Nodes and terminates them.
    async fn dismiss(&self, machines: &[Machine]) -> Result<()> {
        for machine in machines {
            self.slot.delete_node(machine).await?;
            self.slot.retire(machine);
            self.stage.account_of(machine).purge(&machine.id);
        }
        Ok(())
    }
}

fn joining(machine: &Machine) -> TestNode {
    super::uninitialized(machine).provider_id(&machine.provider_id)
}
