//! Finds out where instances are connected. OCI has no call that lists VNICs, so each is read
//! once and remembered.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};
use futures::{StreamExt, TryStreamExt, stream};
use prost_types::Timestamp;
use tokio::time::Instant;

use crate::{
    actions::{GET_SUBNET, GET_VNIC, LIST_VNIC_ATTACHMENTS, READ_INSTANCES, READ_NETWORK},
    api::{Call, if_visible, needs_policy},
    instance::Wiring,
    model::{Attachment, Subnet, Vnic},
    oci::{Link, Links, Oci},
};

const CONCURRENT_READS: usize = 8;
/// Each page of a listing rereads a few of the VNICs that were read this long ago.
const REREAD_AFTER: Duration = Duration::from_secs(300);
const REREADS_PER_PAGE: usize = 5;
/// How long Oracle's SDK allows for a new resource to show everywhere.
const SHOWS_WITHIN: Duration = Duration::from_secs(240);

#[derive(Clone, Copy)]
pub(crate) enum Freshness {
    Remembered,
    Since(Instant),
}

impl Oci {
    /// The links of one instance, or of all in the compartment.
    pub(crate) async fn links(
        &self,
        ticket: &Ticket,
        compartment: &str,
        instance_id: Option<&str>,
    ) -> Result<Links, CloudError> {
        let mut list = Call::get(LIST_VNIC_ATTACHMENTS, &["vnicAttachments"])
            .with("compartmentId", compartment);
        if let Some(id) = instance_id {
            list = list.with("instanceId", id);
        }
        let mut attachments: Vec<Attachment> = (self.api.list(ticket, &list).await)
            .map_err(|error| needs_policy(error, READ_INSTANCES, compartment))?;
        attachments.retain(|attachment| attachment.lifecycle_state == "ATTACHED");
        let subnets = attachments.iter().filter_map(|it| it.subnet_id.clone());
        let subnets = subnets.filter(|_| !self.profile.network_id.is_empty());
        let vcns = read_visible(subnets.collect(), &[], |id| async move {
            self.vcn_of(ticket, &id).await
        });
        let vcns = vcns.await?;
        let mut links = Links::new();
        for attachment in attachments {
            let vcn_id = attachment.subnet_id.and_then(|id| vcns.get(&id).cloned());
            let is_new = attachment.time_created.as_deref().is_some_and(is_recent);
            let link = attachment.vnic_id.map(|vnic_id| Link {
                vnic_id,
                vcn_id,
                is_new,
            });
            links
                .entry(attachment.instance_id)
                .or_default()
                .extend(link);
        }
        Ok(links)
    }

    pub(crate) async fn vcn_of(
        &self,
        ticket: &Ticket,
        subnet_id: &str,
    ) -> Result<String, CloudError> {
        let read = async {
            let subnet: Subnet = self
                .api
                .get(ticket, GET_SUBNET, &["subnets", subnet_id])
                .await?;
            Ok(subnet.vcn_id)
        };
        self.subnet_vcns.get(subnet_id, None, read).await
    }

    /// With no VCN configured, everything is inside.
    pub(crate) fn is_inside(&self, links: &[Link]) -> bool {
        let ours = &self.profile.network_id;
        ours.is_empty() || links.iter().any(|link| link.vcn_id.as_ref() == Some(ours))
    }

    /// One wiring for each list of links, in order.
    pub(crate) async fn wirings(
        &self,
        ticket: &Ticket,
        links: &[&[Link]],
        freshness: Freshness,
    ) -> Result<Vec<Wiring>, CloudError> {
        let ids: Vec<_> = (links.iter().copied().flatten())
            .map(|link| link.vnic_id.clone())
            .collect();
        let now = Instant::now();
        let due = &due_for_rereading(ids.iter().filter_map(|id| self.vnics.peek(id)), now);
        let new = links.iter().copied().flatten().filter(|link| link.is_new);
        let new = Vec::from_iter(new.map(|link| link.vnic_id.as_str()));
        let vnics = read_visible(ids, &new, |id| async move {
            let not_before = match freshness {
                Freshness::Since(began) => Some(began),
                Freshness::Remembered => due.contains(&id).then_some(now),
            };
            let path = ["vnics", &id];
            (self
                .vnics
                .get(&id, not_before, self.api.get(ticket, GET_VNIC, &path)))
            .await
        });
        let vnics = vnics.await?;
        // A lookup is of one instance, and can be repeated sooner than a listing.
        if let (Freshness::Since(_), Some(id)) =
            (freshness, new.iter().find(|id| !vnics.contains_key(**id)))
            && !vnics.values().any(|vnic| vnic.is_primary == Some(true))
        {
            let message = format!("{id} was just attached, and cannot be read yet");
            return Err(CloudError::new(ErrorKind::Busy, "VnicNotReady", message));
        }
        Ok(links
            .iter()
            .map(|links| self.wiring(links, &vnics))
            .collect())
    }

    fn wiring(&self, links: &[Link], vnics: &HashMap<String, Vnic>) -> Wiring {
        let readable = links.iter().filter_map(|link| {
            let vnic = vnics.get(&link.vnic_id)?.clone();
            Some((vnic, self.is_inside(std::slice::from_ref(link))))
        });
        let elsewhere = || links.iter().filter_map(|link| link.vcn_id.clone()).min();
        Wiring {
            vnics: readable.collect(),
            network_id: match self.is_inside(links) {
                true => self.profile.network_id.clone(),
                false => elsewhere().unwrap_or_default(),
            },
        }
    }
}

fn is_recent(time: &str) -> bool {
    let time = time.parse::<Timestamp>().ok();
    let time = time.and_then(|time| SystemTime::try_from(time).ok());
    time.is_some_and(|time| time.elapsed().unwrap_or_default() < SHOWS_WITHIN)
}

/// Reads each ID once. One that is hidden is left out, so that it harms no other instance; but
/// if all are, the policy is at fault, and an empty answer would mislead. One that is `new` is no
/// sign of that.
async fn read_visible<T, F>(
    mut ids: Vec<String>,
    new: &[&str],
    read: impl Fn(String) -> F,
) -> Result<HashMap<String, T>, CloudError>
where
    F: Future<Output = Result<T, CloudError>>,
{
    ids.sort();
    ids.dedup();
    let reads = ids.into_iter().map(|id| {
        let read = read(id.clone());
        async move {
            let outcome = read.await;
            let hidden = outcome.as_ref().err().cloned();
            Ok::<_, CloudError>((id, if_visible(outcome)?.ok_or(hidden)))
        }
    });
    let reads = stream::iter(Vec::from_iter(reads)).buffer_unordered(CONCURRENT_READS);
    let (mut visible, mut refusal) = (HashMap::new(), None);
    for (id, outcome) in reads.try_collect::<Vec<_>>().await? {
        match outcome {
            Ok(value) => drop(visible.insert(id, value)),
            Err(_) if new.contains(&id.as_str()) => {}
            Err(error) => refusal = error.map(|error| needs_policy(error, READ_NETWORK, &id)),
        }
    }
    match refusal {
        Some(error) if visible.is_empty() => Err(error),
        _ => Ok(visible),
    }
}

/// Those that were still being set up come first, then the longest unread.
fn due_for_rereading(known: impl Iterator<Item = (Instant, Vnic)>, now: Instant) -> Vec<String> {
    let mut due: Vec<_> = known
        .map(|(read_at, vnic)| {
            (
                vnic.lifecycle_state.as_deref() != Some("PROVISIONING"),
                read_at,
                vnic.id,
            )
        })
        .filter(|(settled, read_at, _)| !settled || *read_at + REREAD_AFTER <= now)
        .collect();
    due.sort();
    let ids = due.into_iter().map(|(_, _, id)| id);
    ids.take(REREADS_PER_PAGE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_rereads_only_a_few_vnics_and_the_neediest_first() {
        let start = Instant::now();
        let known = || {
            (0..20).map(|n| {
                let vnic = Vnic {
                    id: n.to_string(),
                    lifecycle_state: (n == 19).then(|| "PROVISIONING".to_owned()),
                    ..Vnic::default()
                };
                (start + Duration::from_secs(n), vnic)
            })
        };
        assert_eq!(due_for_rereading(known(), start + REREAD_AFTER / 2), ["19"]);
        let later = due_for_rereading(known(), start + REREAD_AFTER * 2);
        assert_eq!(later, ["19", "0", "1", "2", "3"]);
    }
}
