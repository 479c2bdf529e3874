//! `node-termination`: deleting an opted-in Node drains it and terminates its instance.
//!
//! Every pass starts from the top and finds its place from the Node, its Pods and the cloud:
//! taint, evict, wait for volumes, terminate, wait for the cloud, release the finalizer.

mod claim;
mod drain;
mod drains;
mod progress;
mod slots;
mod volumes;
mod watch;

use std::{fmt::Display, num::NonZeroUsize, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance, TerminateInstancesRequest};
use bulkhead_service_kit::flags::duration;
use k8s_openapi::jiff::Timestamp;
use tonic::Status;

use self::claim::{Exemption, OPT_IN_TAG};
use self::{drain::Window, drains::Drains, progress::Step};
use crate::framework::{
    Context, Explanation, Facts, Next, NodeController, Registration, Runner, Setup, Tuning,
};
use crate::gateway::{Impact, WriteError};
use crate::gone::{Evidence, Judge, Verdict};
use crate::node::Node;

pub(super) const REGISTRATION: Registration = Registration {
    name: "node-termination",
    aliases: &[],
    on_by_default: false,
    build,
    explain,
};

const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "node-termination")]
pub(crate) struct NodeTerminationFlags {
    /// How long a drain may last before the instance is terminated regardless; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    termination_deadline: Duration,

    /// How many Nodes may drain at once
    #[arg(long, value_name = "N", default_value = "100")]
    concurrent_node_drains: NonZeroUsize,
}

struct NodeTermination {
    deadline: Option<Duration>,
    amends_joining: bool,
    judge: Judge,
    drains: Drains,
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    let flags = &setup.flags.node_termination;
    Ok(Some(Runner::per_node(NodeTermination {
        deadline: Some(flags.termination_deadline).filter(|deadline| !deadline.is_zero()),
        amends_joining: setup.is_enabled("cloud-node"),
        judge: Judge::new(setup.flags),
        drains: Drains::new(flags.concurrent_node_drains.get(), setup.registry),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    let (node, instance) = (facts.node, facts.answer.instance().map(Arc::as_ref));
    let exemption = claim::node_exemption(node)
        .or_else(|| claim::instance_exemption(instance?, facts.verify_identity(instance?)));
    let would = match (claim::is_held(node), node.deleted, exemption) {
        (false, Some(_), _) => return Explanation::default(),
        (true, Some(_), _) if instance.is_some_and(Instance::is_ending) => {
            "release the finalizer once the instance is terminated".to_owned()
        }
        (true, _, Some(why)) if !why.is_rival_claim() => format!("release the finalizer: {why}"),
        (_, _, Some(why)) => return Explanation::blocked_by(why),
        (_, _, None) if instance.is_none() => {
            return Explanation::blocked_by("the cloud does not show the Node's instance");
        }
        (false, None, None) => format!("add the finalizer {}", claim::FINALIZER),
        (true, None, None) => return Explanation::default(),
        (true, Some(_), None) => "drain the Node and terminate its instance".to_owned(),
    };
    Explanation::would(would)
}

#[async_trait]
impl NodeController for NodeTermination {
    fn needs(&self) -> Option<Capability> {
        Some(Capability::Terminate)
    }

    fn tuning(&self) -> Tuning {
        Tuning {
            first_retry: Duration::from_secs(1),
            longest_retry: Duration::from_secs(60),
            retries_per_second: Some(10),
            ..Tuning::default()
        }
    }

    fn concerns(&self, _: &Context, node: &Node) -> bool {
        let joining = self.amends_joining && node.is_uninitialized();
        claim::is_held(node) || node.deleted.is_some() || (node.instance_id().is_some() && !joining)
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        match (node.deleted, claim::is_held(node)) {
            (None, _) => self.keep_finalizer_right(cx, node).await,
            (Some(_), true) => self.terminate(cx, node).await,
            // Someone released it by hand, and another finalizer keeps the Node.
            (Some(_), false) => self.deleted(cx, node).await.map(|()| Next::Done),
        }
    }

    async fn deleted(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<()> {
        self.judge.forget(node);
        self.drains.end(cx, node);
        Ok(())
    }

    fn amend_joining(&self, cx: &Context, instance: &Instance, wanted: &mut Node) {
        if wanted.deleted.is_none() && exemption(cx, wanted, Some(instance)).is_none() {
            claim::hold(wanted);
        }
    }
}

fn exemption(cx: &Context, node: &Node, instance: Option<&Instance>) -> Option<Exemption> {
    claim::node_exemption(node)
        .or_else(|| claim::instance_exemption(instance?, cx.verify_identity(node, instance?)))
}

impl NodeTermination {
    async fn keep_finalizer_right(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        // A dying instance loses its names, which is no reason to change anything.
        let instance = cx.instances.of(node).filter(|found| !found.is_ending());
        let mut wanted = Node::clone(node);
        match exemption(cx, node, instance.as_deref()) {
            None if instance.is_some() => claim::hold(&mut wanted),
            None => {}
            Some(why) => {
                if matches!(why, Exemption::Identity(_)) {
                    let message =
                        format!("Deleting the Node will not terminate an instance: {why}");
                    cx.warn(node, "TerminationWithheld", message);
                }
                if claim::is_held(node) && !why.is_rival_claim() {
                    wanted = claim::released(node, false);
                }
            }
        }
        cx.update_node(node, &wanted).await?;
        Ok(Next::Done)
    }

    async fn terminate(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        if let Some(why) = claim::node_exemption(node) {
            return self.abandon(cx, node, &why).await;
        }
        let began = claim::drain_began(node);
        // A drain begins only on a fresh read. From then on the inventory will do, since the
        // provider reads afresh once more before it terminates.
        let instance = match (cx.instances.reading(node), cx.instances.of(node)) {
            (None, Some(known)) if began.is_some() && !known.is_ending() => known,
            (None, _) => return Ok(Next::RecheckWithin(CONFIRM_WITHIN)),
            (Some(reading), _) => match self.judge.weigh(cx, node, &reading).await {
                Verdict::Alive(instance) => instance,
                // Its kubelet is reporting, so the machine is there whatever the cloud shows.
                Verdict::Gone(Evidence::Absent { .. }) if node.is_ready() => {
                    let why = "the cloud does not show its instance, but the Node is Ready";
                    return Ok(self.wait_for_proof(cx, node, why));
                }
                Verdict::Gone(evidence) => return self.finish(cx, node, evidence).await,
                Verdict::Held(hold) => return Ok(self.wait_for_proof(cx, node, hold)),
            },
        };
        if instance.is_ending() {
            self.drains.end(cx, node);
            let message = format!("Waiting for instance {} to shut down", instance.id);
            cx.inform(node, "WaitingForInstance", message);
            return Ok(Next::RecheckWithin(CONFIRM_WITHIN));
        }

        let obstacle = match exemption(cx, node, Some(&instance)) {
            Some(why) if why.is_rival_claim() => Some(why.to_string()),
            Some(why) => return self.abandon(cx, node, &why).await,
            None => (began.is_none() && node.has_taint(AUTOSCALER_TAINT))
                .then(|| "the cluster autoscaler is removing the Node".to_owned()),
        };
        if let Some(obstacle) = obstacle {
            self.drains.pause(cx, node);
            cx.warn(
                node,
                "TerminationWithheld",
                format!("Waiting, since {obstacle}"),
            );
            return Ok(Next::Done);
        }
        if cx.is_dry_run() {
            let change = format!("drain it and terminate instance {}", instance.id);
            cx.report(Impact::Deletion, format!("Node {}", node.name), change);
            return Ok(Next::Done);
        }

        let Some(began) = began else {
            return self.begin_drain(cx, node).await;
        };
        let deadline = (self.deadline).and_then(|deadline| began.checked_add(deadline).ok());
        match self
            .drains
            .advance(cx, node, Window { began, deadline })
            .await?
        {
            Step::Wait(wait) => Ok(Next::After(wait)),
            Step::Finished => terminate_instance(cx, node, &instance).await,
        }
    }

    fn wait_for_proof(&self, cx: &Context, node: &Node, why: impl Display) -> Next {
        self.drains.pause(cx, node);
        cx.inform(
            node,
            "WaitingForInstance",
            format!("Keeping the Node, since {why}"),
        );
        Next::RecheckWithin(self.judge.period)
    }

    async fn begin_drain(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        if !self.drains.admit(cx, node) {
            let message = "Waiting for another drain to end; see --concurrent-node-drains";
            cx.inform(node, "DrainQueued", message);
            return Ok(Next::Done);
        }
        cx.update_node(node, &claim::cordoned(node, Timestamp::now()))
            .await?;
        cx.inform(
            node,
            "Draining",
            "Draining the Node, then terminating its instance",
        );
        Ok(Next::After(Duration::ZERO))
    }

    async fn finish(
        &self,
        cx: &Context,
        node: &Arc<Node>,
        evidence: Evidence,
    ) -> anyhow::Result<Next> {
        self.release(cx, node, true).await?;
        tracing::info!(
            node = &*node.name,
            evidence = evidence.to_string(),
            "released the Node"
        );
        Ok(Next::Done)
    }

    async fn abandon(
        &self,
        cx: &Context,
        node: &Arc<Node>,
        why: &Exemption,
    ) -> anyhow::Result<Next> {
        self.release(cx, node, false).await?;
        let message = format!("Released the Node without terminating an instance: {why}");
        cx.warn(node, "TerminationAbandoned", message);
        Ok(Next::Done)
    }

    async fn release(
        &self,
        cx: &Context,
        node: &Arc<Node>,
        machine_is_gone: bool,
    ) -> anyhow::Result<()> {
        self.drains.end(cx, node);
        match cx
            .update_node(node, &claim::released(node, machine_is_gone))
            .await
        {
            Ok(_) if !cx.is_dry_run() => self.drains.count_release(node, machine_is_gone),
            Ok(_) | Err(WriteError::Gone) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

async fn terminate_instance(
    cx: &Context,
    node: &Node,
    instance: &Instance,
) -> anyhow::Result<Next> {
    // The drain may have ended in a wait, during which the Node changed hands.
    if cx.nodes.get(&node.name).as_deref() != Some(node)
        || exemption(cx, node, Some(instance)).is_some()
    {
        return Ok(Next::After(Duration::ZERO));
    }
    // The provider gathers the calls of all Nodes into batches.
    let call = cx.write_cloud(|dry_run| async move {
        let request = TerminateInstancesRequest {
            provider_ids: Vec::from_iter(node.provider_id.clone()),
            required_tags: [(OPT_IN_TAG.to_owned(), "true".to_owned())].into(),
            dry_run,
            authority: None,
        };
        Ok(cx.provider.terminate_instances(request).await?)
    });
    let result = call.await?.results.pop();
    let result = result.ok_or_else(|| Status::internal("the provider gave no result"))?;
    match result.error.map(Status::from) {
        None if result.changed => {
            cx.inform(
                node,
                "TerminatingInstance",
                format!("Terminating instance {}", instance.id),
            );
        }
        None => {}
        // Absence is the judge's to weigh.
        Some(status) if status.code() == tonic::Code::NotFound => {}
        Some(status) => {
            let message = format!("Could not terminate the instance: {}", status.message());
            cx.warn(node, "TerminationFailed", message);
            return Err(bulkhead_client::Error::Provider(status).into());
        }
    }
    Ok(Next::RecheckWithin(CONFIRM_WITHIN))
}
