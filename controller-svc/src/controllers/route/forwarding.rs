//! `--disable-source-dest-check`, for networks that send pod traffic without cloud routes.

use std::sync::Arc;

use bulkhead_proto::v1::EnableForwardingRequest;
use tokio::sync::watch;
use tonic::Code;
use tracing::info;

use super::Routes;
use crate::{framework::Context, gateway::Impact, node::Node};

/// Each is a write of its own, and a call must end within its deadline.
const NODES_A_CALL: usize = 20;

impl Routes {
    /// `Ok(false)` if it was cut short, so that a Node that has joined since can go first.
    pub(super) async fn forward(
        &self,
        cx: &Context,
        nodes: &[Arc<Node>],
        outdated: &watch::Receiver<()>,
    ) -> anyhow::Result<bool> {
        let mut pending = self.by_urgency(nodes);
        pending.retain(|node| {
            let seen = cx.instances.of(node);
            seen.is_none_or(|one| (one.interfaces.first()).is_some_and(|first| !first.forwarding))
        });
        for nodes in pending.chunks(NODES_A_CALL) {
            let provider_ids = nodes.iter().filter_map(|node| node.provider_id.clone());
            let provider_ids = provider_ids.collect();
            let call = |dry_run| async move {
                let request = EnableForwardingRequest {
                    provider_ids,
                    dry_run,
                    authority: None,
                };
                Ok(cx.provider.enable_forwarding(request).await?)
            };
            let results = cx.write_cloud(call).await?.results;
            for (node, result) in nodes.iter().zip(&results) {
                let refusal = (result.error.as_ref())
                    .filter(|error| Code::from(error.code) == Code::FailedPrecondition);
                if let Some(refusal) = refusal {
                    self.note_write(node, true);
                    let what = "Could not turn off the source/destination check";
                    let message = format!("{what}: {}", refusal.message);
                    cx.warn(node, "FailedToDisableSourceDestCheck", message);
                } else if result.changed && cx.is_dry_run() {
                    let change = "turn off the instance's source/destination check";
                    cx.report(Impact::Change, &node.name, change);
                } else if result.changed {
                    info!(
                        node = &*node.name,
                        "turned off the source/destination check"
                    );
                }
            }
            let has_progressed = results.iter().any(|result| result.changed) && !cx.is_dry_run();
            if has_progressed && outdated.has_changed().unwrap_or(false) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
