//! The cluster's life: each slot holds one machine after another, and plays its kubelet and owner.

mod api;
mod episodes;
mod scenes;
mod services;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::TestNode;
use bulkhead_lab::ec2::Instance;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;
use tokio::time::sleep;

pub(crate) use self::api::{create, persist};
use self::episodes::{EPISODES, Episode};
pub use self::scenes::Scene;
pub(crate) use self::scenes::{Scenes, Stuck};
pub(crate) use self::services::{OWNERS, Owner};
use crate::checker::{FINALIZER, Fact, MACHINE_MARK, Machine, OPT_IN_TAG, POOL_TAG};
use crate::cloud;
use crate::scenery::pod_cidr;
use crate::stage::Stage;

/// How many of the first machines start in the time of one grace.
const LAUNCHES_A_GRACE: u32 = 300;
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Debug, thiserror::Error)]
#[error("the Node was deleted")]
struct NodeLost;

pub(crate) struct Slot<'a> {
    stage: &'a Stage,
    number: u16,
    /// Where its next machine runs.
    scope: usize,
    rng: Rng,
    cidrs_used: u16,
    /// What comes next. It is known early, since some episodes need a machine that opted in.
    next: Episode,
    /// A real machine takes time to boot, and nothing else tells one whose Node has long gone from
    /// an heir to its name. So only the name of one that died before its Node is reused at once.
    name_is_free: bool,
}

impl<'a> Slot<'a> {
    pub fn new(stage: &'a Stage, number: u16) -> Self {
        // First episodes are dealt in turn, so that even a short run has every kind.
        let turn = usize::from(number) + stage.options.rng(1 << 16).usize(..EPISODES.len());
        stage.set_busy(number, Some(format!("slot {number} has no machine yet")));
        Self {
            stage,
            number,
            // A quarter are in the second.
            scope: usize::from(number % 4 == 3),
            rng: stage.options.rng(number.into()),
            cidrs_used: 0,
            name_is_free: true,
            next: EPISODES[turn % EPISODES.len()],
        }
    }

    pub async fn live(mut self) -> Result<()> {
        sleep(self.stage.pace.grace * self.number.into() / LAUNCHES_A_GRACE).await;
        let mut last: Option<Machine> = None;
        loop {
            let machine = self.launch_successor(last.as_ref());
            match self.serve(&machine, last.as_ref()).await {
                Ok(false) => return Ok(()),
                Ok(true) => {}
                Err(error) if error.is::<NodeLost>() => self.write_off(&machine).await?,
                Err(error) => return Err(error),
            }
            last = Some(machine);
        }
    }

    /// Returns whether the machine's life ended before the churn did.
    async fn serve(&mut self, machine: &Machine, last: Option<&Machine>) -> Result<bool> {
        self.doing(machine, "joining");
        self.join(machine).await?;
        self.stage.set_busy(self.number, None);
        if let Some(last) = last {
            self.stage.rest(self.stage.pace.grace / 2).await;
            self.stage.account_of(last).purge(&last.id);
        }
        loop {
            // Routes are the slowest to follow, so their Nodes get more than their share.
            let mean = self.stage.pace.rest / if machine.needs_route { 2 } else { 1 };
            if !self.stage.rest(mean.mul_f64(2.0 * self.rng.f64())).await {
                return Ok(false);
            }
            let drawn = EPISODES[self.rng.usize(..EPISODES.len())];
            let episode = std::mem::replace(&mut self.next, drawn).suited_to(machine);
            self.stage.checker().count(format!("episode: {episode:?}"));
            self.doing(machine, &format!("playing {episode:?}"));
            self.play(episode, machine).await?;
            if episode.is_fatal() {
                self.name_is_free = !matches!(episode, Episode::Abandoned | Episode::OptsOut);
                return Ok(true);
            }
            self.stage.set_busy(self.number, None);
        }
    }

    fn launch_successor(&mut self, last: Option<&Machine>) -> Machine {
        let address = last
            .filter(|_| self.rng.u8(..4) > 0 && self.name_is_free)
            .and_then(|m| m.address.parse().ok());
        let cidr = last
            .filter(|_| self.rng.bool())
            .map(|last| last.cidr.clone());
        for (reused, what) in [(address.is_some(), "names"), (cidr.is_some(), "pod CIDRs")] {
            if reused {
                self.stage.checker().count(format!("{what} reused"));
            }
        }
        let cidr = cidr.unwrap_or_else(|| self.new_cidr());
        let opted_in = self.rng.bool() || self.next.needs_opt_in();
        let routed = self.number < self.stage.options.routed_nodes();
        let instance = self.launch(address, (!routed).then_some(&cidr), opted_in);
        self.enrol(cloud::machine(&instance, &instance.private_dns_name, &cidr))
    }

    /// With a name that is new.
    fn launch_machine(&self, cidr: &str, routed: bool, opted_in: bool) -> Machine {
        let instance = self.launch(None, (!routed).then_some(cidr), opted_in);
        self.enrol(cloud::machine(&instance, &instance.private_dns_name, cidr))
    }

    fn new_cidr(&mut self) -> String {
        self.cidrs_used += 1;
        pod_cidr(self.number, self.cidrs_used)
    }

    fn launch(&self, address: Option<Ipv4Addr>, prefix: Option<&str>, opted_in: bool) -> Instance {
        self.stage.accounts[self.scope].launch_instance(|instance| {
            if let Some(address) = address {
                instance.set_private_ip(address);
            }
            instance.interfaces[0]
                .ipv6_prefixes
                .extend(prefix.map(str::to_owned));
            instance.tag(POOL_TAG, "first");
            if opted_in {
                instance.tag(OPT_IN_TAG, "true");
            }
        })
    }

    fn enrol(&self, mut machine: Machine) -> Machine {
        machine.scope = self.scope;
        self.stage.checker().launched(machine.clone());
        machine
    }

    /// A Node as its kubelet registers it, with a providerID or without.
    fn registration(&mut self, machine: &Machine) -> TestNode {
        match self.rng.bool() {
            true => uninitialized(machine).provider_id(&machine.provider_id),
            false => uninitialized(machine),
        }
    }

    async fn register(&self, machine: &Machine, node: TestNode) -> Result<()> {
        let node = node.annotation(MACHINE_MARK, &machine.id).into();
        Ok(create(&self.stage.cluster.nodes(), &node).await?)
    }

    /// One in four is not Ready at first, and EC2 is slow to show it.
    async fn join(&mut self, machine: &Machine) -> Result<()> {
        let node = self.registration(machine);
        if self.rng.u8(..4) > 0 {
            return self.register(machine, node).await;
        }
        let time = self.stage.pace.graces(&mut self.rng, 0.1, 0.6);
        let registered = self.register(machine, node.ready(false));
        tokio::join!(self.hide(machine, time), registered).1?;
        self.recover(machine).await
    }

    async fn hide(&self, machine: &Machine, time: Duration) {
        self.record(machine, Fact::Hidden);
        self.stage.account_of(machine).set_hidden(&machine.id, true);
        sleep(time).await;
        self.stage
            .account_of(machine)
            .set_hidden(&machine.id, false);
        self.record(machine, Fact::Shown);
    }

    async fn recover(&self, machine: &Machine) -> Result<()> {
        self.set_ready(machine, true).await?;
        self.record(machine, Fact::Recovered);
        Ok(())
    }

    async fn set_ready(&self, machine: &Machine, ready: bool) -> Result<()> {
        let status = if ready { "True" } else { "Unknown" };
        let conditions = json!([{ "type": "Ready", "status": status }]);
        let patch = Patch::Strategic(json!({ "status": { "conditions": conditions } }));
        let (nodes, params) = (self.stage.cluster.nodes(), Default::default());
        let patched = persist(async || {
            nodes
                .patch_status(&machine.node_name, &params, &patch)
                .await
        });
        unharmed(api::unless(404, patched.await)?).map(drop)
    }

    async fn set_excluded(&self, machine: &Machine, excluded: bool) -> Result<()> {
        let labels = json!({ EXCLUSION_LABEL: excluded.then_some("true") });
        let patch = Patch::Merge(json!({ "metadata": { "labels": labels } }));
        let (nodes, params) = (self.stage.cluster.nodes(), Default::default());
        let patched = persist(async || nodes.patch(&machine.node_name, &params, &patch).await);
        unharmed(api::unless(404, patched.await)?).map(drop)
    }

    async fn node(&self, machine: &Machine) -> Result<Option<Node>> {
        Ok(api::get(&self.stage.cluster.nodes(), &machine.node_name).await?)
    }

    /// Records a fact that permits a deletion, unless the deletion has come first.
    async fn permit(&self, machine: &Machine, fact: Fact) -> Result<()> {
        unharmed(self.node(machine).await?)?;
        self.record(machine, fact);
        Ok(())
    }

    fn record(&self, machine: &Machine, fact: Fact) {
        self.stage
            .checker()
            .record(&machine.id, fact, self.stage.now());
    }

    async fn delete_node(&self, machine: &Machine) -> Result<()> {
        self.permit(machine, Fact::DeletedByUser).await?;
        Ok(api::delete(&self.stage.cluster.nodes(), &machine.node_name).await?)
    }

    /// Its owner terminates it.
    fn retire(&self, machine: &Machine) {
        self.record(machine, Fact::Died);
        if self
            .stage
            .account_of(machine)
            .instance(&machine.id)
            .is_some()
        {
            self.stage.account_of(machine).terminate(&machine.id);
        }
    }

    /// Clears up after a deletion that the workload did not ask for. The machine lives until its
    /// Node has gone, so that a finalizer has the chance to terminate it wrongly.
    async fn write_off(&self, machine: &Machine) -> Result<()> {
        self.stage
            .checker()
            .see_deletion(&machine.id, self.stage.now());
        self.wait_until_gone(machine).await?;
        self.retire(machine);
        Ok(())
    }

    /// Waits for as long as it takes: a wait that never ends is reported as the cluster settles.
    async fn wait(
        &self,
        machine: &Machine,
        what: &str,
        mut has_come: impl AsyncFnMut() -> Result<bool>,
    ) -> Result<()> {
        self.doing(machine, &format!("waiting for {what}"));
        while !has_come().await? {
            sleep(self.stage.pace.grace / 15).await;
        }
        Ok(())
    }

    async fn wait_for_node(
        &self,
        m: &Machine,
        what: &str,
        has: impl Fn(&Node) -> bool,
    ) -> Result<()> {
        self.wait(m, what, async || Ok(has(&unharmed(self.node(m).await?)?)))
            .await
    }

    async fn wait_for_finalizer(&self, machine: &Machine) -> Result<()> {
        let held = |node: &Node| node.finalizers().iter().any(|name| name == FINALIZER);
        self.wait_for_node(machine, "the finalizer", held).await
    }

    async fn wait_until_gone(&self, machine: &Machine) -> Result<()> {
        let is_gone = async || Ok(self.node(machine).await?.is_none());
        self.wait(machine, "its Node to go", is_gone).await
    }

    /// From `least` to `most` times the grace. Pauses end with the churn.
    async fn pause(&mut self, least: f64, most: f64) {
        self.stage
            .rest(self.stage.pace.graces(&mut self.rng, least, most))
            .await;
    }

    fn doing(&self, machine: &Machine, what: &str) {
        self.stage
            .set_busy(self.number, Some(format!("{machine} is {what}")));
    }
}

fn uninitialized(machine: &Machine) -> TestNode {
    let node = TestNode::named(&machine.node_name).uninitialized();
    match machine.needs_route {
        true => node.pod_cidr(&machine.cidr),
        false => node,
    }
}

fn unharmed(node: Option<Node>) -> Result<Node> {
    Ok((node.filter(|node| node.metadata.deletion_timestamp.is_none())).ok_or(NodeLost)?)
}
