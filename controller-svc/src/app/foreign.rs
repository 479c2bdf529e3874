//! Tells of Nodes that are Foreign by mistake, since no controller looks at a Foreign Node.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bulkhead_decisions::model::{Cloud, Node};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cluster::{Nodes, Writer};

/// Each look goes through every Node, so changes that come together share one.
const SHORTEST_GAP: Duration = Duration::from_secs(2);
/// The API server drops an Event after an hour, so one that still holds is made again.
const LONGEST_GAP: Duration = Duration::from_secs(10 * 60);

/// What the log has said, and still holds.
#[derive(Default)]
struct Told {
    uids: HashSet<String>,
    no_node: Option<&'static str>,
}

pub(super) async fn keep_telling(nodes: Arc<Nodes>, cloud: Arc<Cloud>, writer: Writer) {
    let mut told = Told::default();
    loop {
        nodes.until_current().await;
        let changed = nodes.next_change();
        {
            let all = nodes.all();
            told.of_the_cluster(&all, &cloud);
            told.of_each_node(&all, &cloud, &writer);
        }
        sleep(SHORTEST_GAP).await;
        let _ = timeout(LONGEST_GAP, changed).await;
    }
}

impl Told {
    fn of_the_cluster(&mut self, nodes: &[Arc<Node>], cloud: &Cloud) {
        let fault = cloud.owns_no_node(nodes.iter().map(Arc::as_ref));
        let reason = fault.as_ref().map(|fault| fault.reason);
        if std::mem::replace(&mut self.no_node, reason) == reason {
            return;
        }
        match fault {
            Some(fault) => warn!(
                cause = fault.cause,
                fix = fault.fix,
                "every Node is foreign"
            ),
            None => info!("the Nodes are no longer all foreign"),
        }
    }

    /// An Event for each, and one line for all that are new.
    fn of_each_node(&mut self, nodes: &[Arc<Node>], cloud: &Cloud, writer: &Writer) {
        let known = std::mem::take(&mut self.uids);
        let (mut example, mut new) = (None, 0);
        for node in nodes {
            let Some(fault) = node.foreign_fault(cloud) else {
                continue;
            };
            let message = format!("The Node cannot be initialized: {}", fault.message());
            writer.warn(node, fault.reason, message);
            self.uids.insert(node.uid.clone());
            if !known.contains(&node.uid) {
                example.get_or_insert((node, fault));
                new += 1;
            }
        }
        if let Some((node, fault)) = example {
            warn!(
                node = &*node.name,
                others = new - 1,
                cause = fault.cause,
                fix = fault.fix,
                "a Node stays tainted, because its providerID cannot be used"
            );
        }
    }
}
