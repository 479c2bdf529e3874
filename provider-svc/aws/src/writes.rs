//! Terminating and tagging on EC2.

use async_trait::async_trait;
use aws_sdk_ec2::types::Tag;
use bulkhead_provider_core::{
    cloud::writes::{InstanceChange, InstanceWrites, Tags, Targets, WriteError},
    cloud::{Action, CloudError, ErrorKind, Ticket},
};

use crate::{
    actions::{CREATE_TAGS, DELETE_TAGS, TERMINATE_INSTANCES, TERMINATED_INSTANCES},
    ec2::Ec2,
    error::cloud_error,
    tags::ClusterTags,
};

const MAX_TAGS: usize = 50;
const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 256;

#[async_trait]
impl InstanceWrites for Ec2 {
    fn batch_limit(&self, change: &InstanceChange) -> usize {
        match change {
            // EC2 takes 1,000, but a retry pays for each of them again.
            InstanceChange::Terminate => 200,
            InstanceChange::SetTags(_) | InstanceChange::RemoveTags(_) => 1000,
        }
    }

    fn resource_bucket(&self, change: &InstanceChange) -> Option<Action> {
        (*change == InstanceChange::Terminate).then_some(TERMINATED_INSTANCES)
    }

    fn check_tag(&self, key: &str, value: &str) -> Result<(), String> {
        check_tag(key, value)
    }

    fn check_room(&self, tags: &Tags) -> Result<(), String> {
        if tags.keys().filter(|key| !is_reserved(key)).count() > MAX_TAGS {
            return Err(format!("EC2 allows {MAX_TAGS}"));
        }
        Ok(())
    }

    async fn write(
        &self,
        ticket: &Ticket,
        change: &InstanceChange,
        targets: &Targets<'_>,
    ) -> Result<(), WriteError> {
        let outcome = match change {
            InstanceChange::Terminate => {
                let terminate = || async {
                    let request = self.client.terminate_instances();
                    let request = request.set_instance_ids(Some(targets.ids()?));
                    request
                        .send()
                        .await
                        .map(drop)
                        .map_err(cloud_error)
                        .map_err(spare_the_breaker)
                };
                let instances = (TERMINATED_INSTANCES, targets.preview().len());
                ticket
                    .send_counted(TERMINATE_INSTANCES, instances, terminate)
                    .await
            }
            InstanceChange::SetTags(tags) => {
                let create = || async {
                    let request = self.client.create_tags().set_tags(Some(tag_list(tags)?));
                    let request = request.set_resources(Some(targets.ids()?));
                    request
                        .send()
                        .await
                        .map(drop)
                        .map_err(cloud_error)
                        .map_err(spare_the_breaker)
                };
                ticket.send(CREATE_TAGS, create).await
            }
            InstanceChange::RemoveTags(tags) => {
                let delete = || async {
                    let request = self.client.delete_tags().set_tags(Some(tag_list(tags)?));
                    let request = request.set_resources(Some(targets.ids()?));
                    request
                        .send()
                        .await
                        .map(drop)
                        .map_err(cloud_error)
                        .map_err(spare_the_breaker)
                };
                ticket.send(DELETE_TAGS, delete).await
            }
        };
        outcome.map_err(attribute)
    }
}

/// `DeleteTags` reads no tags as all of them, and a key without a value as any value.
fn tag_list(tags: &Tags) -> Result<Vec<Tag>, CloudError> {
    if tags.is_empty() {
        return Err(CloudError::new(
            ErrorKind::Rejected,
            "NoTags",
            "an empty tag list is never sent",
        ));
    }
    let tag = |(key, value)| Tag::builder().key(key).value(value).build();
    Ok(tags.iter().map(tag).collect())
}

/// IAM decides for each instance, by its tags, and names the one that it denies.
fn denies_an_instance(error: &CloudError) -> bool {
    error.code == "UnauthorizedOperation" && error.message.contains(":instance/i-")
}

/// The denial of one instance must not slow the writes to others down to probes.
fn spare_the_breaker(mut error: CloudError) -> CloudError {
    if denies_an_instance(&error) {
        error.kind = ErrorKind::Rejected;
    }
    error
}

fn attribute(error: CloudError) -> WriteError {
    match error.code.as_str() {
        _ if denies_an_instance(&error) => WriteError::Instance(CloudError {
            kind: ErrorKind::Denied,
            ..error
        }),
        "OperationNotPermitted"
        | "IncorrectInstanceState"
        | "UnsupportedOperation"
        | "TagLimitExceeded"
        | "InvalidID"
        | "InvalidInstanceID.Malformed" => WriteError::Instance(error),
        // These pass: a read has just shown the instance, so "not found" is EC2 lagging.
        "InvalidInstanceID.NotFound" | "ConcurrentTagAccess" => WriteError::Instance(CloudError {
            kind: ErrorKind::Unavailable,
            ..error
        }),
        _ => WriteError::Request(error),
    }
}

fn check_tag(key: &str, value: &str) -> Result<(), String> {
    if ClusterTags::is_membership_key(key) {
        Err("decides which cluster an instance belongs to".into())
    } else if is_reserved(key) {
        Err("starts with aws:, which EC2 reserves".into())
    } else if key.chars().count() > MAX_KEY {
        Err(format!("has a key of over {MAX_KEY} characters"))
    } else if value.chars().count() > MAX_VALUE {
        Err(format!("has a value of over {MAX_VALUE} characters"))
    } else if key.chars().chain(value.chars()).any(char::is_control) {
        Err("holds a control character".into())
    } else {
        Ok(())
    }
}

fn is_reserved(key: &str) -> bool {
    key.get(..4)
        .is_some_and(|start| start.eq_ignore_ascii_case("aws:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn membership_and_reserved_keys_are_refused() {
        let long = "é".repeat(MAX_KEY + 1);
        for key in [
            "kubernetes.io/cluster/other",
            "KubernetesCluster",
            "AWS:x",
            "a\n",
            &long,
        ] {
            assert!(check_tag(key, "v").is_err(), "{key}");
        }
        assert!(check_tag("k", &"v".repeat(MAX_VALUE + 1)).is_err());
        assert_eq!(check_tag(&long[2..], ""), Ok(()));
    }

    #[test]
    fn only_errors_about_an_instance_split_a_batch() {
        for (code, splits) in [
            ("OperationNotPermitted", true),
            ("InvalidInstanceID.NotFound", true),
            ("RequestLimitExceeded", false),
            ("UnauthorizedOperation", false),
            ("InternalError", false),
            ("InvalidParameterValue", false),
        ] {
            let error = attribute(CloudError::new(ErrorKind::Rejected, code, ""));
            assert_eq!(matches!(error, WriteError::Instance(_)), splits, "{code}");
        }
    }
}
