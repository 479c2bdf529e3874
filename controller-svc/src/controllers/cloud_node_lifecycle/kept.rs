//! Tells of the Nodes that stay although their instance is down, or is not theirs alone. It goes by
//! the mirror, and so costs no request.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bulkhead_decisions::controllers::cloud_node_lifecycle::Kept;
use bulkhead_proto::v1::Instance;
use tokio::time::Instant;

use crate::context::Context;

/// Thousands may be stopped for days. An Event lives for an hour, so each still always has one.
const STOPPED_RETOLD_AFTER: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(super) struct KeptNodes {
    /// By the Node's UID. The cloud shows a terminated instance only for a while.
    terminated: HashMap<String, Arc<Instance>>,
    /// By the Node's UID: when it was last told that its instance is stopped.
    told: HashMap<String, Instant>,
}

impl KeptNodes {
    /// Returns a metric label for each Node that is kept.
    pub fn review(&mut self, cx: &Context) -> Vec<&'static str> {
        let mut earlier = std::mem::take(&mut self.terminated);
        let mut told = std::mem::take(&mut self.told);
        let mut labels = Vec::new();
        for node in cx.view.nodes.all() {
            let last_seen = node.instance_id().and_then(|id| cx.view.instances.get(id));
            let Some(instance) = last_seen.or_else(|| earlier.remove(&node.uid)) else {
                continue;
            };
            if let Some(kept) = Kept::of(&node, &instance, cx.view.nodes.claimants(&instance.id)) {
                let message = format!("Keeping node {}: {kept}", node.name);
                match kept {
                    Kept::Stopped(_) if !self.is_due(&node.uid, told.remove(&node.uid)) => {}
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

    /// Whether to tell a stopped Node, which was `last` told during this stop.
    fn is_due(&mut self, uid: &str, last: Option<Instant>) -> bool {
        let lately = last.filter(|at| at.elapsed() < STOPPED_RETOLD_AFTER);
        let at = lately.unwrap_or_else(Instant::now);
        self.told.insert(uid.to_owned(), at);
        lately.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stopped_node_is_told_twice_an_hour() {
        let (mut kept, mut minutes) = (KeptNodes::default(), Vec::new());
        for minute in 0..70 {
            let last = kept.told.remove("uid");
            minutes.extend(kept.is_due("uid", last).then_some(minute));
            tokio::time::advance(Duration::from_mins(1)).await;
        }
        assert_eq!(minutes, [0, 30, 60]);
    }
}
