//! `DescribeInstances`, in the forms that the provider uses.

use aws_sdk_ec2::{
    Client,
    operation::describe_instances::DescribeInstancesOutput,
    types::{self as ec2, Filter},
};
use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};

use crate::{
    actions::DESCRIBE_INSTANCES,
    ec2::Ec2,
    error::{bad_reply, cloud_error},
    paging::all_pages,
};

const PAGE_SIZE: i32 = 1000;

/// One page of the instances that pass `filters`, and the next token.
pub(crate) async fn page(
    client: &Client,
    ticket: &Ticket,
    filters: &[Filter],
    token: Option<String>,
) -> Result<(Vec<ec2::Instance>, Option<String>), CloudError> {
    let request = client
        .describe_instances()
        .set_filters(Some(filters.to_vec()))
        .max_results(PAGE_SIZE)
        .set_next_token(token);
    let attempt = || async {
        let mut reply = request.clone().send().await.map_err(cloud_error);
        // The request names no ID, so this is a passing fault that says nothing of any instance.
        if let Err(error) = &mut reply
            && error.code == "InvalidInstanceID.NotFound"
        {
            error.kind = ErrorKind::Unavailable;
        }
        reply
    };
    Ok(unpack(ticket.send(DESCRIBE_INSTANCES, attempt).await?))
}

fn unpack(reply: DescribeInstancesOutput) -> (Vec<ec2::Instance>, Option<String>) {
    let reservations = reply.reservations.into_iter().flatten();
    let instances = reservations.flat_map(|group| group.instances.unwrap_or_default());
    (instances.collect(), reply.next_token)
}

impl Ec2 {
    /// Every instance that passes `filters`.
    pub(crate) async fn describe_all(
        &self,
        ticket: &Ticket,
        filters: Vec<Filter>,
    ) -> Result<Vec<Instance>, CloudError> {
        let found = all_pages(|token| page(&self.client, ticket, &filters, token)).await?;
        self.translate(ticket, found).await
    }

    pub(crate) async fn translate(
        &self,
        ticket: &Ticket,
        found: Vec<ec2::Instance>,
    ) -> Result<Vec<Instance>, CloudError> {
        let translated = found.into_iter().map(|one| self.translator.instance(&one));
        let mut instances = translated
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| bad_reply("EC2 described an instance without its ID"))?;
        self.add_known_labels(ticket, &mut instances).await;
        Ok(instances)
    }
}
