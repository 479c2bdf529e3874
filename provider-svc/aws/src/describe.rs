//! `DescribeInstances`, in the forms that the provider uses.

use std::collections::HashSet;

use aws_sdk_ec2::types::{self as ec2, Filter, Reservation};
use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::cloud::{CloudError, Ticket, paging::all_pages};

use crate::{actions::DESCRIBE_INSTANCES, ec2::Ec2, error::cloud_error, filter};

/// Enough for a malformed ID, then the unknown ones, then an answer.
const NAMED_REQUESTS: usize = 3;

/// One at a time, since the SDK's instances take megabytes a page and should not be copied.
pub(crate) fn instances(found: Vec<Reservation>) -> impl Iterator<Item = ec2::Instance> {
    (found.into_iter()).flat_map(|group| group.instances.unwrap_or_default())
}

/// Empty if the message names none of them, since the same request would fail again.
fn without_refused(mut ids: Vec<String>, message: &str) -> Vec<String> {
    let words = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let refused: HashSet<_> = words.collect();
    let asked = ids.len();
    ids.retain(|id| !refused.contains(id.as_str()));
    if ids.len() == asked { Vec::new() } else { ids }
}

impl Ec2 {
    /// Every instance that passes `filters`.
    pub(crate) async fn describe_all(
        &self,
        ticket: &Ticket,
        filters: Vec<Filter>,
    ) -> Result<Vec<Instance>, CloudError> {
        let found = all_pages(|token| self.pages.get(ticket, &filters, token)).await?;
        self.translate(ticket, instances(found)).await
    }

    /// Names the IDs in `InstanceId.N`, the only form that EC2 promises to serve while another
    /// zone is down. One ID that it refuses fails the request, so those are left out of the next.
    pub(crate) async fn describe_named(
        &self,
        ticket: &Ticket,
        mut ids: Vec<String>,
    ) -> Result<Vec<Instance>, CloudError> {
        for _ in 0..NAMED_REQUESTS {
            // No IDs would mean every instance.
            if ids.is_empty() {
                break;
            }
            // The filter narrows nothing, but a request without one draws on a smaller bucket.
            let request = (self.client.describe_instances())
                .set_instance_ids(Some(ids.clone()))
                .filters(filter::exactly("instance-id", &ids));
            let attempt = || async { request.clone().send().await.map_err(cloud_error) };
            match ticket.send(DESCRIBE_INSTANCES, attempt).await {
                Ok(reply) => {
                    let found = instances(reply.reservations.unwrap_or_default());
                    return self.translate(ticket, found).await;
                }
                Err(error) if error.code.starts_with("InvalidInstanceID") => {
                    ids = without_refused(ids, &error.message);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Vec::new())
    }

    pub(crate) async fn translate(
        &self,
        ticket: &Ticket,
        found: impl Iterator<Item = ec2::Instance>,
    ) -> Result<Vec<Instance>, CloudError> {
        let translated = found.map(|one| self.translator.instance(&one));
        let mut instances = translated
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| CloudError::bad_reply("EC2 described an instance without its ID"))?;
        self.add_known_labels(ticket, &mut instances).await;
        Ok(instances)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ids_that_an_error_names_are_dropped() {
        let ids = || ["i-1", "i-12", "i-3"].map(String::from).to_vec();
        let message = "The instance IDs 'i-12, i-3' do not exist";
        assert_eq!(without_refused(ids(), message), ["i-1"]);
        assert!(without_refused(ids(), "Invalid id").is_empty());
    }
}
