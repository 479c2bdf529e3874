//! Terminating and tagging, one instance a request.

use async_trait::async_trait;
use bulkhead_provider_core::{
    cloud::writes::{InstanceChange, InstanceWrites, Tags, Targets, WriteError},
    cloud::{CloudError, ErrorKind, Ticket},
};
use serde_json::json;

use crate::{
    actions::{GET_INSTANCE, MANAGE_INSTANCES, TERMINATE_INSTANCE, UPDATE_INSTANCE, USE_INSTANCES},
    api::{Call, RACES, needs_policy},
    http::STALE_ETAG,
    model::Machine,
    oci::Oci,
    tags,
};

#[async_trait]
impl InstanceWrites for Oci {
    fn batch_limit(&self, _: &InstanceChange) -> usize {
        1
    }

    fn check_tag(&self, key: &str, value: &str) -> Result<(), String> {
        tags::check(key, value)
    }

    fn check_room(&self, tags: &Tags) -> Result<(), String> {
        tags::check_room(tags)
    }

    async fn write(
        &self,
        ticket: &Ticket,
        change: &InstanceChange,
        targets: &Targets<'_>,
    ) -> Result<(), WriteError> {
        let Some(id) = targets.preview().pop() else {
            return Ok(targets.ids().map(drop)?);
        };
        let (outcome, grant) = if *change == InstanceChange::Terminate {
            let call = Call::delete(TERMINATE_INSTANCE, &["instances", id]);
            let sent = self
                .api
                .send_if(ticket, &call, || targets.ids().map(drop))
                .await;
            (sent.map(drop), MANAGE_INSTANCES)
        } else {
            (self.retag(ticket, id, change, targets).await, USE_INSTANCES)
        };
        Ok(outcome.map_err(|error| needs_policy(error, grant, id))?)
    }
}

impl Oci {
    /// A write replaces all of an instance's free-form tags, so it is guarded by the etag.
    async fn retag(
        &self,
        ticket: &Ticket,
        id: &str,
        change: &InstanceChange,
        targets: &Targets<'_>,
    ) -> Result<(), CloudError> {
        let path = ["instances", id];
        let mut races = 0;
        loop {
            let read = self
                .api
                .send(ticket, &Call::get(GET_INSTANCE, &path))
                .await?;
            let machine: Machine = read.json()?;
            let present = machine.freeform_tags.unwrap_or_default();
            let wanted = changed(present.clone(), change);
            if wanted == present {
                return Ok(());
            }
            let call = Call::put(UPDATE_INSTANCE, &path, json!({ "freeformTags": wanted }))
                .guarded_by(&read)?;
            match self
                .api
                .send_if(ticket, &call, || targets.ids().map(drop))
                .await
            {
                Err(error) if error.code == STALE_ETAG && races < RACES => races += 1,
                Err(mut error) if error.kind == ErrorKind::Rejected => {
                    let hint = tags::too_large(&wanted, &machine.defined_tags.unwrap_or_default());
                    error.message.extend(hint.map(|hint| format!(" ({hint})")));
                    return Err(error);
                }
                sent => return sent.map(drop),
            }
        }
    }
}

/// `present` and the result are in OCI's spelling, in which the case of a key does not count.
fn changed(mut present: Tags, change: &InstanceChange) -> Tags {
    let same = |oci_key: &str, key: &str| oci_key.eq_ignore_ascii_case(&tags::to_oci(key));
    match change {
        InstanceChange::Terminate => {}
        InstanceChange::SetTags(set) => {
            present.retain(|old, _| !set.keys().any(|key| same(old, key)));
            present.extend(
                set.iter()
                    .map(|(key, value)| (tags::to_oci(key), value.clone())),
            );
        }
        InstanceChange::RemoveTags(remove) => {
            present.retain(|old, had| {
                !remove
                    .iter()
                    .any(|(key, value)| same(old, key) && had == value)
            });
        }
    }
    present
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(pairs: &[(&str, &str)]) -> Tags {
        let owned = pairs.iter().map(|&(key, value)| (key.into(), value.into()));
        owned.collect()
    }

    #[test]
    fn a_change_keeps_every_other_tag() {
        let present = tags(&[("Team", "a"), ("a_io/b", "1"), ("other", "x")]);
        let set = InstanceChange::SetTags(tags(&[("team", "b"), ("a.io/c", "2")]));
        let expected = tags(&[
            ("team", "b"),
            ("a_io/b", "1"),
            ("a_io/c", "2"),
            ("other", "x"),
        ]);
        assert_eq!(changed(present.clone(), &set), expected);

        let remove = InstanceChange::RemoveTags(tags(&[("a.io/b", "1"), ("other", "not x")]));
        assert_eq!(
            changed(present, &remove),
            tags(&[("Team", "a"), ("other", "x")])
        );
    }
}
