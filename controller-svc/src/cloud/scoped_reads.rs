//! Fresh reads that go on between a controller's passes, so that a slow scope holds up no pass.

use std::{collections::HashSet, sync::Arc};

use bulkhead_decisions::model::Node;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{instances::Instances, recheck::Reading};

/// Dropping it ends them.
#[derive(Default)]
pub(crate) struct ScopedReads {
    calls: JoinSet<Vec<(Arc<Node>, Reading)>>,
    /// The UIDs of the Nodes in `calls`.
    asking: HashSet<String>,
}

impl ScopedReads {
    /// Asks about the Nodes that are not being asked about, in a call for each scope.
    pub fn begin(&mut self, instances: &Arc<Instances>, mut nodes: Vec<Arc<Node>>) {
        nodes.retain(|node| self.asking.insert(node.uid.clone()));
        for nodes in instances.by_scope(nodes) {
            let instances = instances.clone();
            let call = async move {
                let readings = instances.read_afresh(&nodes).await;
                nodes.into_iter().zip(readings).collect()
            };
            self.calls.spawn(call.in_current_span());
        }
    }

    /// The answers of the next call to end. `None` if none is under way.
    pub async fn next(&mut self) -> Option<Vec<(Arc<Node>, Reading)>> {
        let answers = self.calls.join_next().await?.expect("a read panicked");
        for (node, _) in &answers {
            self.asking.remove(&node.uid);
        }
        Some(answers)
    }
}
