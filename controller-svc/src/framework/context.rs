//! What a running controller can read and do. Its writes are in `gateway`.

use std::{
    ops::Deref,
    sync::{Arc, Weak},
};

use bulkhead_proto::v1::Instance;

use super::{
    Runner,
    queue::{Job, Queue},
    term::Term,
};
use crate::{
    gateway::Pace,
    node::{Cloud, IdentityError, Node, verify_identity},
};

/// One controller's handle on the current [`Term`].
#[derive(Clone)]
pub(crate) struct Context {
    pub controller: &'static str,
    pub pace: Arc<Pace>,
    pub(super) term: Arc<Term>,
    pub(super) queue: Arc<Queue>,
    /// The controllers that run in this term, this one included.
    pub(super) peers: Weak<Vec<(Context, Runner)>>,
}

impl Deref for Context {
    type Target = Term;

    fn deref(&self) -> &Term {
        &self.term
    }
}

impl Context {
    pub fn cloud(&self) -> Arc<Cloud> {
        let latest = self.nodes.cloud();
        latest.unwrap_or_else(|| self.term.first_cloud.clone())
    }

    /// For reads of other kinds than Node. It neither retries nor sets deadlines.
    pub fn kube(&self) -> kube::Client {
        self.gateway.api().client()
    }

    pub fn wake(&self, node_name: impl AsRef<str>) {
        self.queue.wake(Job::Node(node_name.as_ref().into()), None);
    }

    /// Ends when the controllers stop. Tasks that a controller spawns must end with it.
    pub fn term_over(&self) -> impl Future<Output = ()> + Send + use<> {
        self.term.over.clone().cancelled_owned()
    }

    /// The other Nodes that claim the instance.
    pub fn rivals(&self, node: &Node, instance: &Instance) -> Vec<Arc<str>> {
        let mut claimants = self.nodes.claimants(&instance.id);
        claimants.retain(|name| *name != node.name);
        claimants
    }

    pub fn verify_identity(&self, node: &Node, instance: &Instance) -> Result<(), IdentityError> {
        verify_identity(node, instance, &self.rivals(node, instance))
    }

    /// Lets every running controller add to the write that initialises a Node.
    pub fn amend_joining(&self, instance: &Instance, wanted: &mut Node) {
        for (cx, runner) in self.peers.upgrade().iter().flat_map(|peers| peers.iter()) {
            if let Runner::PerNode(controller) = runner {
                controller.amend_joining(cx, instance, wanted);
            }
        }
    }
}
