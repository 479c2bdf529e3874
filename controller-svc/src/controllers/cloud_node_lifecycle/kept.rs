//! Tells of the Nodes that stay although their instance is down, or is not theirs alone. It goes by
//! the mirror, and so costs no request.

use std::{collections::HashMap, sync::Arc};

use bulkhead_decisions::controllers::cloud_node_lifecycle::Kept;
use bulkhead_proto::v1::Instance;

use crate::context::Context;

#[derive(Default)]
pub(super) struct KeptNodes {
    /// By the Node's UID. The cloud shows a terminated instance only for a while.
    terminated: HashMap<String, Arc<Instance>>,
}

impl KeptNodes {
    /// Returns a metric label for each Node that is kept.
    pub fn review(&mut self, cx: &Context) -> Vec<&'static str> {
        let mut earlier = std::mem::take(&mut self.terminated);
        let mut labels = Vec::new();
        for node in cx.view.nodes.all() {
            let last_seen = node.instance_id().and_then(|id| cx.view.instances.get(id));
            let Some(instance) = last_seen.or_else(|| earlier.remove(&node.uid)) else {
                continue;
            };
            if let Some(kept) = Kept::of(&node, &instance, cx.view.nodes.claimants(&instance.id)) {
                let message = format!("Keeping node {}: {kept}", node.name);
                match kept {
                    // A finalizer holds a Node for a moment in every orderly scale-down.
                    Kept::Stopped(_) | Kept::Finalizer(_) => {
                        cx.writer.inform(&node, kept.reason(), message)
                    }
                    _ => cx.writer.warn(&node, kept.reason(), message),
                }
                labels.push(kept.label());
            }
            if instance.is_terminated() {
                self.terminated.insert(node.uid.clone(), instance);
            }
        }
        labels
    }
}
