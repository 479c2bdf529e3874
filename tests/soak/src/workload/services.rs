//! Services of type LoadBalancer: each owner keeps one after another under the same name.

use anyhow::{Context, Result};
use bulkhead_lab::ec2::REGION;
use bulkhead_lab::{AWS_ANNOTATION_PREFIX, ServiceExt, TestService};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{api, persist};
use crate::stage::Stage;

/// Classic and Network by turns. The first two are steady, and have every Node as a backend.
pub(crate) const OWNERS: u16 = 6;
const STEADY: u16 = 2;
/// The numbers of the Nodes' slots, and of the scenes', are all below this.
const FIRST_SLOT: u16 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    /// Ports come and go.
    Ports,
    /// A new source range, traffic policy and attribute.
    Settings,
    Deleted,
    /// It becomes a ClusterIP Service, and is deleted once its finalizer has gone.
    Retyped,
}

const CHANGES: [Change; 6] = {
    use Change::*;
    [Deleted, Ports, Settings, Retyped, Ports, Settings]
};

pub(crate) struct Owner<'a> {
    stage: &'a Stage,
    number: u16,
    name: String,
    rng: Rng,
    ranges_used: u8,
}

impl<'a> Owner<'a> {
    pub fn new(stage: &'a Stage, number: u16) -> Self {
        let kind = ["classic", "nlb"][usize::from(number % 2)];
        Self {
            stage,
            number,
            name: format!("{kind}-{number}"),
            rng: stage.options.rng((FIRST_SLOT + number).into()),
            ranges_used: 0,
        }
    }

    pub async fn live(mut self) -> Result<()> {
        let (stage, pace) = (self.stage, self.stage.pace);
        let mut service = self.create().await?;
        self.wait("its address", has_address).await?;
        // First changes are dealt in turn, so that even a short run has every kind.
        let Some(mut turn) = self.number.checked_sub(STEADY).map(usize::from) else {
            return Ok(());
        };
        let mut pause = pace.graces(&mut self.rng, 0.1, 1.0);
        while stage.rest(pause).await {
            let change = CHANGES[turn];
            stage.checker().count(format!("Service: {change:?}"));
            self.doing("changing");
            self.make(change, &service).await?;
            if matches!(change, Change::Deleted | Change::Retyped) && stage.is_churning() {
                service = self.create().await?;
            }
            stage.set_busy(FIRST_SLOT + self.number, None);
            turn = self.rng.usize(..CHANGES.len());
            // One in three comes while the last is still being carried out.
            pause = match self.rng.u8(..3) {
                0 => pace.graces(&mut self.rng, 0.0, 0.2),
                _ => pace.graces(&mut self.rng, 1.0, 3.0),
            };
        }
        Ok(())
    }

    async fn create(&mut self) -> Result<Service> {
        self.doing("being created");
        let mut service = match self.number % 2 {
            0 => TestService::classic(&self.name),
            _ => TestService::nlb(&self.name),
        };
        if self.number >= STEADY {
            let zone = ["a", "b", "c"][usize::from(self.number % 3)];
            let selector = format!("topology.kubernetes.io/zone={REGION}{zone}");
            service = service.aws("target-node-labels", &selector);
            service = service.source_ranges(&[&self.new_range()]);
        }
        let services = self.stage.cluster.services();
        api::create(&services, &service.into()).await?;
        self.stage.checker().count("Service: Created");
        let created = api::get(&services, &self.name).await?;
        created.with_context(|| format!("Service {} is gone", self.name))
    }

    async fn make(&mut self, change: Change, service: &Service) -> Result<()> {
        let stage = self.stage;
        match change {
            Change::Ports => {
                let mut ports = [80, 443, 8080];
                self.rng.shuffle(&mut ports);
                let ports = ports.map(|it| json!({ "name": format!("port-{it}"), "port": it }));
                let ports = &ports[..self.rng.usize(1..=2)];
                return self.patch(json!({ "spec": { "ports": ports } })).await;
            }
            Change::Settings => {
                let key = format!("{AWS_ANNOTATION_PREFIX}cross-zone-load-balancing-enabled");
                let policy = ["Cluster", "Local"][self.rng.usize(..2)];
                let patch = json!({
                    "metadata": { "annotations": { key: self.rng.bool().to_string() } },
                    "spec": {
                        "loadBalancerSourceRanges": [self.new_range()],
                        "externalTrafficPolicy": policy,
                    },
                });
                return self.patch(patch).await;
            }
            Change::Deleted => stage.checker().service_given_up(service, stage.now()),
            Change::Retyped => {
                stage.checker().service_given_up(service, stage.now());
                let spec = json!({ "type": "ClusterIP", "loadBalancerSourceRanges": null });
                self.patch(json!({ "spec": spec })).await?;
                let is_free = |it: Option<Service>| it.is_none_or(|it| !it.has_finalizer());
                self.wait("its finalizer to go", is_free).await?;
            }
        }
        api::delete(&stage.cluster.services(), &self.name).await?;
        self.wait("its deletion", |it| it.is_none()).await
    }

    /// No other Service has it, so a rule that is left over cannot pass for another's.
    fn new_range(&mut self) -> String {
        self.ranges_used = self.ranges_used.wrapping_add(1);
        format!("198.18.{}.{}/32", self.number, self.ranges_used)
    }

    async fn patch(&self, patch: Value) -> Result<()> {
        let (services, patch) = (self.stage.cluster.services(), Patch::Merge(patch));
        let params = Default::default();
        let patched = persist(async || services.patch(&self.name, &params, &patch).await);
        (patched.await.map(drop)).with_context(|| format!("editing Service {}", self.name))
    }

    /// Waits for as long as it takes: a wait that never ends is reported as the cluster settles.
    async fn wait(&self, what: &str, has_come: impl Fn(Option<Service>) -> bool) -> Result<()> {
        self.doing(&format!("waiting for {what}"));
        while !has_come(api::get(&self.stage.cluster.services(), &self.name).await?) {
            sleep(self.stage.pace.grace / 15).await;
        }
        self.stage.set_busy(FIRST_SLOT + self.number, None);
        Ok(())
    }

    fn doing(&self, what: &str) {
        let what = format!("Service {} is {what}", self.name);
        self.stage.set_busy(FIRST_SLOT + self.number, Some(what));
    }
}

fn has_address(service: Option<Service>) -> bool {
    service.is_some_and(|it| it.hostname().is_some())
}
