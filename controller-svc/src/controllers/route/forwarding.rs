//! `--disable-source-dest-check`, for networks that send pod traffic without cloud routes.

use std::sync::Arc;

use bulkhead_decisions::model::Node;
use tonic::Code;
use tracing::info;

use super::Router;
use crate::context::Context;

/// Each is a write of its own, and a call must end within its deadline.
const NODES_A_CALL: usize = 20;

impl Router {
    /// `Ok(false)` if it was cut short, so that a Node that has joined since can go first.
    pub(super) async fn forward(&self, cx: &Context, nodes: &[Arc<Node>]) -> anyhow::Result<bool> {
        let mut pending = self.by_urgency(nodes);
        pending.retain(|node| {
            let seen = cx.view.instances.of(node);
            seen.is_none_or(|one| (one.interfaces.first()).is_some_and(|first| !first.forwarding))
        });
        for nodes in pending.chunks(NODES_A_CALL) {
            let provider_ids = nodes.iter().filter_map(|node| node.provider_id.clone());
            let results = cx.writer.enable_forwarding(provider_ids.collect()).await?;
            for (node, result) in nodes.iter().zip(&results) {
                let refusal = (result.error.as_ref())
                    .filter(|error| Code::from(error.code) == Code::FailedPrecondition);
                if let Some(refusal) = refusal {
                    self.note_write(node, true);
                    let what = "Could not turn off the source/destination check";
                    let message = format!("{what}: {}", refusal.message);
                    cx.writer
                        .warn(node, "FailedToDisableSourceDestCheck", message);
                } else if result.changed && !cx.writer.is_dry_run() {
                    info!(
                        node = &*node.name,
                        "turned off the source/destination check"
                    );
                }
            }
            let has_progressed =
                results.iter().any(|result| result.changed) && !cx.writer.is_dry_run();
            if has_progressed && self.outdated.get() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
