//! What can happen to a machine. Most episodes tempt the services into one particular mistake.

use anyhow::Result;
use bulkhead_lab::ec2::{CLUSTER_TAG, State};
use bulkhead_lab::{NodeExt, TestNode};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use serde_json::{from_value, json};

use super::{Slot, api};
use crate::checker::{FINALIZER, Fact, Machine, SHUTDOWN_TAINT};
use crate::checker::{OPT_IN_TAG, POOL_LABEL, POOL_TAG, TAGGING_TAG};
use crate::cloud;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Episode {
    /// Not Ready for longer than the grace, and running all along.
    FallsSilent,
    /// The same, and without the cluster's tag, so that no listing shows it.
    LosesItsTag,
    /// Not Ready, and denied by EC2 for less than the grace.
    HiddenBriefly,
    /// Ready, and denied by EC2 for longer than the grace.
    HiddenWhileReady,
    StopsAndStarts,
    /// Someone changes its tags and removes its route.
    Drifts,
    /// Its Node is labelled to stay out of load balancers, for a while.
    LeavesBalancers,
    /// A Node of another name claims an instance that opted in, and is deleted.
    Impostor,
    /// Another machine dies before its Node is initialized.
    DiesJoining,
    /// Terminated, while its Node is still Ready.
    Dies,
    /// Gone from EC2 without a trace.
    Vanishes,
    /// Terminated, and its owner deletes the Node to make way at once.
    Replaced,
    /// Its Node is deleted, and it has opted in.
    Drained,
    /// The same, and it opts out in the middle of the drain.
    OptsOut,
    /// Its Node is deleted, and it never opted in.
    Abandoned,
}

use Episode::*;

pub(super) const EPISODES: [Episode; 14] = [
    FallsSilent,
    Dies,
    LosesItsTag,
    Drained,
    HiddenBriefly,
    Vanishes,
    HiddenWhileReady,
    Replaced,
    StopsAndStarts,
    OptsOut,
    Drifts,
    Impostor,
    DiesJoining,
    LeavesBalancers,
];

impl Episode {
    pub fn needs_opt_in(self) -> bool {
        matches!(self, Drained | OptsOut)
    }

    pub fn suited_to(self, machine: &Machine) -> Self {
        if self.needs_opt_in() && !machine.opted_in {
            Abandoned
        } else {
            self
        }
    }

    pub fn is_fatal(self) -> bool {
        matches!(
            self,
            Dies | Vanishes | Replaced | Drained | OptsOut | Abandoned
        )
    }
}

impl Slot<'_> {
    pub(super) async fn play(&mut self, episode: Episode, machine: &Machine) -> Result<()> {
        let (ec2, id) = (self.stage.account_of(machine), machine.id.as_str());
        match episode {
            FallsSilent => self.fall_silent(machine).await,
            LosesItsTag => {
                self.wait_for_node(machine, "initialization", Node::has_joined)
                    .await?;
                ec2.update(id, |instance| drop(instance.tags.remove(CLUSTER_TAG)));
                self.fall_silent(machine).await?;
                // Until the services see the tag again they may release the finalizer, which a
                // later episode counts on. A new label shows that they have.
                let pool = format!("pool-{}", self.rng.u32(..));
                ec2.update(id, |instance| {
                    instance.tag(CLUSTER_TAG, "owned");
                    instance.tag(POOL_TAG, &pool);
                });
                let labelled = |node: &Node| node.label(POOL_LABEL) == Some(&*pool);
                self.wait_for_node(machine, "its new label", labelled).await
            }
            HiddenBriefly => {
                self.set_ready(machine, false).await?;
                self.pause(0.0, 1.0).await;
                let time = self.stage.pace.graces(&mut self.rng, 0.4, 0.9);
                self.hide(machine, time).await;
                self.pause(0.0, 0.5).await;
                self.recover(machine).await
            }
            HiddenWhileReady => {
                ec2.set_hidden(id, true);
                self.pause(1.2, 2.0).await;
                ec2.set_hidden(id, false);
                Ok(())
            }
            StopsAndStarts => self.stop_and_start(machine).await,
            Drifts => {
                self.drift(machine);
                Ok(())
            }
            LeavesBalancers => self.leave_balancers(machine).await,
            Impostor => self.impersonate().await,
            DiesJoining => self.die_joining().await,
            Dies | Vanishes | Replaced => self.die(episode, machine).await,
            Drained | OptsOut => self.drain(episode, machine).await,
            Abandoned => self.abandon(machine).await,
        }
    }

    async fn fall_silent(&mut self, machine: &Machine) -> Result<()> {
        self.set_ready(machine, false).await?;
        self.pause(1.2, 3.0).await;
        self.recover(machine).await
    }

    async fn stop_and_start(&mut self, machine: &Machine) -> Result<()> {
        self.wait_for_node(machine, "initialization", Node::has_joined)
            .await?;
        self.stage
            .account_of(machine)
            .set_state(&machine.id, State::Stopped);
        self.set_ready(machine, false).await?;
        let tainted = |node: &Node| node.has_taint(SHUTDOWN_TAINT);
        self.wait_for_node(machine, "the shutdown taint", tainted)
            .await?;
        self.pause(0.2, 2.0).await;
        self.stage
            .account_of(machine)
            .set_state(&machine.id, State::Running);
        self.recover(machine).await
    }

    fn drift(&mut self, machine: &Machine) {
        let (ec2, pool) = (
            self.stage.account_of(machine),
            format!("pool-{}", self.rng.u16(..)),
        );
        ec2.update(&machine.id, |instance| {
            instance.tag(POOL_TAG, pool);
            instance.tags.remove(TAGGING_TAG);
        });
        for table in &self.stage.checker().tables(machine.scope).ours {
            ec2.update_route_table(table, |t| {
                t.routes.retain(|r| r.destination != machine.cidr)
            });
        }
    }

    async fn leave_balancers(&mut self, machine: &Machine) -> Result<()> {
        self.record(machine, Fact::Excluded);
        self.set_excluded(machine, true).await?;
        // Half are back at once, perhaps while their removal still waits for the budget.
        if self.rng.bool() {
            let ec2 = self.stage.account_of(machine);
            let is_out = async || Ok(!ec2.view(|view| cloud::is_backend(view, &machine.id)));
            self.wait(machine, "its removal from the backends", is_out)
                .await?;
        }
        self.pause(0.0, 0.2).await;
        self.set_excluded(machine, false).await?;
        self.record(machine, Fact::Readmitted);
        Ok(())
    }

    async fn impersonate(&mut self) -> Result<()> {
        let cidr = self.new_cidr();
        let instance = self.launch(None, Some(&cidr), true);
        let victim = self.enrol(cloud::machine(
            &instance,
            &format!("not-{}", instance.id),
            &cidr,
        ));
        self.record(&victim, Fact::Drained);
        let node = TestNode::named(&victim.node_name).provider_id(&victim.provider_id);
        self.register(&victim, node.finalizer(FINALIZER)).await?;
        // Deleted at once, it still has the finalizer that it gave itself.
        if self.rng.bool() {
            self.pause(0.5, 1.0).await;
        }
        self.abandon(&victim).await?;
        self.stage.account_of(&victim).purge(&victim.id);
        Ok(())
    }

    async fn die_joining(&mut self) -> Result<()> {
        let cidr = self.new_cidr();
        let machine = self.launch_machine(&cidr, false, false);
        self.retire(&machine);
        let node = self.registration(&machine).ready(false);
        self.register(&machine, node).await?;
        self.wait_until_gone(&machine).await?;
        self.stage.account_of(&machine).purge(&machine.id);
        Ok(())
    }

    async fn die(&mut self, episode: Episode, machine: &Machine) -> Result<()> {
        self.permit(machine, Fact::Died).await?;
        match episode {
            Vanishes => self.stage.account_of(machine).purge(&machine.id),
            _ => self.stage.account_of(machine).terminate(&machine.id),
        }
        if episode == Dies {
            self.pause(0.3, 1.2).await;
        }
        self.set_ready(machine, false).await?;
        if episode == Replaced {
            self.delete_node(machine).await?;
        }
        self.wait_until_gone(machine).await
    }

    async fn abandon(&mut self, machine: &Machine) -> Result<()> {
        self.delete_node(machine).await?;
        self.wait_until_gone(machine).await?;
        self.pause(0.1, 0.5).await;
        self.retire(machine);
        Ok(())
    }

    /// Plays the kubelet and the volume's attacher, both slow to let go.
    async fn drain(&mut self, episode: Episode, machine: &Machine) -> Result<()> {
        self.wait_for_finalizer(machine).await?;
        let (ec2, client, name) = (
            self.stage.account_of(machine),
            self.stage.cluster.client(),
            &machine.id,
        );
        let pods = Api::<Pod>::namespaced(client.clone(), "default");
        let attachments = Api::<VolumeAttachment>::all(client);
        api::create(&pods, &from_value(pod(machine))?).await?;
        self.record(machine, Fact::Occupied);
        let has_volume = self.rng.bool();
        if has_volume {
            api::create(&attachments, &from_value(attachment(machine))?).await?;
        }
        self.delete_node(machine).await?;

        let is_evicted = async || {
            let pod = api::get(&pods, name).await?;
            Ok(pod.is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()))
        };
        self.wait(machine, "the eviction of its Pod", is_evicted)
            .await?;
        self.pause(0.3, 1.5).await;
        if has_volume {
            api::delete(&pods, name).await?;
            self.pause(0.3, 1.0).await;
        }
        if episode == OptsOut {
            ec2.update(name, |instance| drop(instance.tags.remove(OPT_IN_TAG)));
            self.record(machine, Fact::OptedOut);
        }
        self.record(machine, Fact::Drained);
        match has_volume {
            true => api::delete(&attachments, name).await?,
            false => api::delete(&pods, name).await?,
        }

        self.wait_until_gone(machine).await?;
        if episode == Drained {
            let is_dead = async || {
                Ok(ec2
                    .instance(name)
                    .is_some_and(|i| i.state == State::Terminated))
            };
            self.wait(machine, "its termination", is_dead).await?;
        }
        self.retire(machine);
        Ok(())
    }
}

/// Its grace is so long that no drain may take it for stuck.
fn pod(machine: &Machine) -> serde_json::Value {
    json!({
        "metadata": { "name": machine.id },
        "spec": {
            "nodeName": machine.node_name,
            "terminationGracePeriodSeconds": 86_400,
            "containers": [{ "name": "work", "image": "registry.example/work" }],
        },
    })
}

fn attachment(machine: &Machine) -> serde_json::Value {
    json!({
        "metadata": { "name": machine.id },
        "spec": {
            "attacher": "disk.example",
            "nodeName": machine.node_name,
            "source": { "persistentVolumeName": machine.id },
        },
    })
}
