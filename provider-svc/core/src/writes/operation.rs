//! What a caller asks for, and whether an instance may and must be given it.

use crate::error::Error;
use bulkhead_proto::v1::Instance;

use crate::cloud::writes::{InstanceChange, InstanceWrites, Tags};
use crate::limits::check_text;

/// Tags under this prefix give Bulkhead leave to do something, so it never sets them itself.
const OPT_IN_PREFIX: &str = "bulkhead.internal/";

/// More than any cloud lets an instance carry.
const MAX_TAGS: usize = 100;

/// A checked request, less its instances. Equal operations share a batch.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Operation {
    /// Made in this order.
    pub changes: Vec<InstanceChange>,
    required_tags: Tags,
}

impl Operation {
    pub fn terminate(required_tags: Tags) -> Result<Self, Error> {
        check_sizes("required_tags", &required_tags)?;
        Ok(Self {
            changes: vec![InstanceChange::Terminate],
            required_tags,
        })
    }

    pub fn tag(set: Tags, remove: Tags, cloud: &dyn InstanceWrites) -> Result<Self, Error> {
        let refuse = |field: &str, key: &str, why: &str| {
            Error::invalid_argument(format!("{field}: the tag {key:?} {why}"))
        };
        for (field, tags) in [("set_tags", &set), ("remove_tags", &remove)] {
            check_sizes(field, tags)?;
            for (key, value) in tags {
                cloud
                    .check_tag(key, value)
                    .map_err(|why| refuse(field, key, &why))?;
            }
        }
        for key in set.keys() {
            if key.to_ascii_lowercase().starts_with(OPT_IN_PREFIX) {
                let why = "would opt instances in to what Bulkhead may do to them; \
                           set it where they are launched";
                return Err(refuse("set_tags", key, why));
            }
            if remove.contains_key(key) {
                return Err(refuse("set_tags", key, "is also in remove_tags"));
            }
        }

        // Removals go first, since they make room.
        let mut changes = Vec::new();
        if !remove.is_empty() {
            changes.push(InstanceChange::RemoveTags(remove));
        }
        if !set.is_empty() {
            changes.push(InstanceChange::SetTags(set));
        }
        if changes.is_empty() {
            return Err(Error::invalid_argument(
                "set_tags and remove_tags are both empty",
            ));
        }
        Ok(Self {
            changes,
            required_tags: Tags::new(),
        })
    }

    /// Whether the instance needs any of the changes, or why it may not have them.
    pub fn check(
        &self,
        instance: &Instance,
        cluster_tag: &str,
        cloud: &dyn InstanceWrites,
    ) -> Result<bool, Error> {
        let refuse =
            |why: String| Error::failed_precondition(format!("instance {} {why}", instance.id));
        let needed = self.changes.iter().any(|change| needs(instance, change));
        // A repeat must succeed, whatever has become of a dying instance's tags.
        if !needed && self.changes == [InstanceChange::Terminate] {
            return Ok(false);
        }
        if !instance.cluster_tagged {
            return Err(refuse(format!("lacks the cluster's tag {cluster_tag:?}")));
        }
        for (key, value) in &self.required_tags {
            if !has(instance, key, value) {
                return Err(refuse(format!("lacks the required tag {key:?}={value:?}")));
            }
        }
        if needed && matches!(self.changes.last(), Some(InstanceChange::SetTags(_))) {
            cloud
                .check_room(&self.tags_afterwards(instance))
                .map_err(|why| refuse(format!("has no room for more tags: {why}")))?;
        }
        Ok(needed)
    }

    fn tags_afterwards(&self, instance: &Instance) -> Tags {
        let mut tags = instance.tags.clone();
        for change in &self.changes {
            match change {
                InstanceChange::RemoveTags(gone) => {
                    tags.retain(|key, value| gone.get(key) != Some(value))
                }
                InstanceChange::SetTags(set) => tags.extend(set.clone()),
                InstanceChange::Terminate => {}
            }
        }
        tags
    }

    pub fn destroys(&self) -> bool {
        self.changes.contains(&InstanceChange::Terminate)
    }

    /// For the audit log.
    pub fn describe(&self) -> String {
        let parts = self.changes.iter().map(|change| match change {
            InstanceChange::Terminate => "terminate".to_owned(),
            InstanceChange::SetTags(tags) => format!("set tags {:?}", Vec::from_iter(tags.keys())),
            InstanceChange::RemoveTags(tags) => {
                format!("remove tags {:?}", Vec::from_iter(tags.keys()))
            }
        });
        Vec::from_iter(parts).join(", ")
    }
}

pub(super) fn needs(instance: &Instance, change: &InstanceChange) -> bool {
    match change {
        InstanceChange::Terminate => !instance.is_ending(),
        InstanceChange::SetTags(tags) => tags.iter().any(|(key, value)| !has(instance, key, value)),
        InstanceChange::RemoveTags(tags) => {
            tags.iter().any(|(key, value)| has(instance, key, value))
        }
    }
}

fn has(instance: &Instance, key: &str, value: &str) -> bool {
    instance.tags.get(key).is_some_and(|found| found == value)
}

fn check_sizes(field: &'static str, tags: &Tags) -> Result<(), Error> {
    if tags.len() > MAX_TAGS {
        return Err(Error::invalid_argument(format!(
            "{field} holds {} tags; the limit is {MAX_TAGS}",
            tags.len()
        )));
    }
    for (key, value) in tags {
        if key.is_empty() {
            return Err(Error::invalid_argument(format!(
                "{field} holds an empty key"
            )));
        }
        check_text(field, key)?;
        check_text(field, value)?;
    }
    Ok(())
}
