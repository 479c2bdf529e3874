//! The volumes that must detach from a drained Node before its instance goes.

use std::sync::{Arc, Weak};

use bulkhead_decisions::controllers::node_termination::drain::Pod;
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::VolumeAttachment};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::{cluster::Watch, context::Context};

#[derive(Clone, PartialEq)]
pub(super) struct Attachment {
    pub node: String,
    /// `None` for an inline volume.
    pub volume: Option<String>,
}

impl From<VolumeAttachment> for Attachment {
    fn from(attachment: VolumeAttachment) -> Self {
        Self {
            node: attachment.spec.node_name,
            volume: attachment.spec.source.persistent_volume_name,
        }
    }
}

/// Attachments cannot be selected by Node, so all drains share one watch while any needs it.
#[derive(Default)]
pub(super) struct Attachments(Mutex<Weak<Watch<Attachment>>>);

impl Attachments {
    pub fn watch(&self, cx: &Context) -> Arc<Watch<Attachment>> {
        let mut shared = self.0.lock();
        shared.upgrade().unwrap_or_else(|| {
            let waker = cx.clone();
            let wake = move |changed: Option<&Attachment>| {
                let nodes = match changed {
                    Some(attachment) => Vec::from_iter(waker.view.nodes.get(&attachment.node)),
                    None => waker.view.nodes.all(),
                };
                for node in nodes.iter().filter(|node| node.deleted.is_some()) {
                    waker.wake_node(&node.name);
                }
            };
            let watch = Arc::new(cx.view.reader.watch::<VolumeAttachment, _>("", wake));
            *shared = Arc::downgrade(&watch);
            watch
        })
    }
}

/// The attached volumes, less those of Pods that are not going to leave.
pub(super) async fn awaited(
    cx: &Context,
    attached: Vec<Attachment>,
    pods: &[Pod],
    now: Timestamp,
) -> anyhow::Result<Vec<String>> {
    let mut volumes = Vec::from_iter(attached.into_iter().filter_map(|one| one.volume));
    for pod in pods {
        for claim in pod.pinned_claims(now) {
            if volumes.is_empty() {
                return Ok(volumes);
            }
            let claim: Option<PersistentVolumeClaim> =
                cx.view.reader.get(&pod.namespace, claim).await?;
            let pinned = claim.and_then(|claim| claim.spec?.volume_name);
            volumes.retain(|volume| Some(volume) != pinned.as_ref());
        }
    }
    Ok(volumes)
}
