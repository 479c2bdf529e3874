//! The four rules that hold before anything is destroyed. Every write names its [`Act`] and runs
//! inside [`Writer::guarded`], which checks them before it starts and for as long as it lasts.
//!
//! - Current: the job began under the listing that the view still rests on, which is of this term.
//!   What is done for Services needs that of their listing too.
//! - Complete: every Node counts as a claimant, whatever its class.
//! - Authorised: the Lease is sure to be ours. `authority` carries that on to the provider.
//! - Asked for: only someone else's deletion of a Node ends its machine.

use std::{future::pending, pin::pin, task::Poll};

use bulkhead_decisions::{
    controllers::service::{Want, want},
    model::{Node, may_take_over},
};
use bulkhead_proto::v1::Instance;
use bulkhead_service_kit::telemetry;

use super::{WriteError, Writer};

/// What a write does, as far as the rules care.
#[derive(Clone, Copy)]
pub(super) enum Act<'a> {
    /// What can be changed back.
    Change,
    /// Gives the Node the instance's providerID or prefix, for good.
    Assign(&'a Node, &'a Instance),
    DeleteNode(&'a Node),
    /// Removes the Node's Pods, or terminates its instance.
    EndMachine(&'a Node, &'a Instance),
    /// Removes the routes that no Node wanted, when so many deleted Nodes had come back.
    SyncRoutes {
        comebacks: u64,
    },
    /// Changes a Service, or the settings and backends of load balancers.
    ServeServices,
    /// Removes all that was made for the Service of this UID.
    DeleteLoadBalancer(&'a str),
}

impl Act<'_> {
    fn is_for_services(self) -> bool {
        matches!(self, Self::ServeServices | Self::DeleteLoadBalancer(_))
    }
}

impl Writer {
    /// Polls `write` only while the rules allow the act, and drops it the moment they do not.
    pub(super) async fn guarded<T>(
        &self,
        act: Act<'_>,
        write: impl Future<Output = Result<T, WriteError>>,
    ) -> Result<T, WriteError> {
        let (path, nodes) = (&*self.path, &self.path.nodes);
        let _under_way = path.under_way.token();
        if path.under_way.is_closed() {
            return Err(WriteError::NotLeader);
        }
        let is_audited = matches!(
            act,
            Act::DeleteNode(_) | Act::EndMachine(..) | Act::DeleteLoadBalancer(_)
        );
        if is_audited && !telemetry::can_record() {
            return Err(WriteError::Withheld(
                "the log is not being read, so it would go unrecorded",
            ));
        }
        let mut write = pin!(write);
        let mut checked = std::future::poll_fn(|context| match self.check(act) {
            Ok(()) => write.as_mut().poll(context),
            Err(refusal) => Poll::Ready(Err(refusal)),
        });
        loop {
            // The provider may hold a write for minutes, during which any Node can come or change.
            let changed = nodes.changed.notified();
            let any_node_changes = async {
                match act {
                    Act::EndMachine(..) | Act::SyncRoutes { .. } => changed.await,
                    _ => pending().await,
                }
            };
            let services = path.services.as_ref().filter(|_| act.is_for_services());
            let service_changed = services.map(|it| (it, it.changed.notified()));
            let services_change = async {
                let Some((services, changed)) = service_changed else {
                    return pending().await;
                };
                tokio::select! {
                    biased;
                    _ = services.current.until(|now| *now != self.service_listing) => {}
                    () = changed, if matches!(act, Act::DeleteLoadBalancer(_)) => {}
                }
            };
            tokio::select! {
                biased;
                result = &mut checked => return result,
                () = path.authority.fence.closed() => {}
                _ = nodes.current.until(|now| *now != self.listing) => {}
                () = any_node_changes => {}
                () = services_change => {}
            }
        }
    }

    fn check(&self, act: Act) -> Result<(), WriteError> {
        let nodes = &self.path.nodes;
        if self.path.authority.fence.is_closed() {
            return Err(WriteError::NotLeader);
        }
        if self.listing.is_none() || self.listing != nodes.current() {
            return Err(WriteError::Outdated);
        }
        if act.is_for_services()
            && (self.service_listing.is_none()
                || self.service_listing != self.path.service_listing())
        {
            return Err(WriteError::Outdated);
        }
        let require =
            |holds: bool, otherwise| holds.then_some(()).ok_or(WriteError::Withheld(otherwise));
        match act {
            Act::Change | Act::ServeServices => Ok(()),
            Act::Assign(node, instance) => {
                let rivals = nodes.rivals(instance, &node.name);
                require(
                    may_take_over(node, instance, &rivals),
                    "another Node claims the instance",
                )
            }
            // The DELETE names this version, and no finalizer can be added after it.
            Act::DeleteNode(node) => require(
                !node.has_termination_finalizer(),
                "deleting the Node would terminate its instance",
            ),
            Act::EndMachine(node, instance) => {
                let asked_for = nodes.get(&node.name).is_some_and(|now| {
                    (&now.uid, now.instance_id()) == (&node.uid, Some(&instance.id))
                        && now.deleted.is_some()
                        && now.has_termination_finalizer()
                });
                require(
                    asked_for,
                    "the Node no longer asks for the end of its machine",
                )?;
                require(
                    nodes.rivals(instance, &node.name).is_empty(),
                    "another Node claims the instance",
                )
            }
            Act::SyncRoutes { comebacks } if comebacks == nodes.comebacks() => Ok(()),
            Act::SyncRoutes { .. } => Err(WriteError::Outdated),
            Act::DeleteLoadBalancer(uid) => {
                let now = self.path.services.as_ref().and_then(|it| it.get(uid));
                match now.as_deref().map(want) {
                    Some(Want::LoadBalancer | Want::Unreadable) => Err(WriteError::Outdated),
                    _ => Ok(()),
                }
            }
        }
    }
}
