//! One page of `DescribeInstances` by filters, which leaves out no instance that passes them.

use std::{sync::OnceLock, time::Duration};

use aws_sdk_ec2::{
    Client,
    operation::describe_instances::builders::DescribeInstancesFluentBuilder,
    types::{Filter, Reservation},
};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    actions::DESCRIBE_INSTANCES, error::cloud_error, instance::present, page_size::PageSize,
};

/// How long `IncludeManagedResources` is left out after a refusal. A region may learn it.
const FLAG_PAUSE: Duration = Duration::from_secs(60);

/// The instances, and the next token.
type Page = (Vec<Reservation>, Option<String>);

pub(crate) struct Pages {
    client: Client,
    size: PageSize,
    flag_refused_at: Mutex<Option<Instant>>,
    /// The owner of the first instance seen. EC2 shows an account only its own, in a shared VPC too.
    pub(crate) account: OnceLock<String>,
}

impl Pages {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            client,
            size: PageSize::default(),
            flag_refused_at: Mutex::default(),
            account: OnceLock::new(),
        }
    }

    /// Asks for managed instances too, which an account may hide from filters and which would
    /// then read as absent. An endpoint that does not know the flag has no such setting.
    pub(crate) async fn get(
        &self,
        ticket: &Ticket,
        filters: &[Filter],
        token: Option<String>,
    ) -> Result<Page, CloudError> {
        let request = (self.client.describe_instances())
            .set_filters(Some(filters.to_vec()))
            .set_next_token(token);
        let refused_at = *self.flag_refused_at.lock();
        if refused_at.is_none_or(|at| at.elapsed() >= FLAG_PAUSE) {
            let with_flag = request.clone().include_managed_resources(true);
            match self.send(ticket, with_flag).await {
                Err(error) if refuses_the_flag(&error) => {
                    *self.flag_refused_at.lock() = Some(Instant::now());
                }
                outcome => return outcome,
            }
        }
        self.send(ticket, request).await
    }

    async fn send(
        &self,
        ticket: &Ticket,
        request: DescribeInstancesFluentBuilder,
    ) -> Result<Page, CloudError> {
        let attempt = || async {
            let attempt = self.size.attempt();
            let request = request.clone().max_results(attempt.asked);
            match request.send().await.map_err(cloud_error) {
                Ok(reply) => {
                    let found = reply.reservations.unwrap_or_default();
                    attempt.succeeded(found.iter().map(|group| group.instances().len()).sum());
                    if let Some(owner) = found.iter().find_map(|it| present(it.owner_id())) {
                        self.account.get_or_init(|| owner);
                    }
                    Ok((found, reply.next_token))
                }
                Err(mut error) => {
                    attempt.failed(&error);
                    // The request names no ID, so this is a passing fault that says nothing of
                    // any instance.
                    if error.code == "InvalidInstanceID.NotFound" {
                        error.kind = ErrorKind::Unavailable;
                    }
                    Err(error)
                }
            }
        };
        ticket.send(DESCRIBE_INSTANCES, attempt).await
    }
}

fn refuses_the_flag(error: &CloudError) -> bool {
    error.code == "UnknownParameter" && error.message.contains("IncludeManagedResources")
}
