//! Finds out which IAM actions are allowed, by requests with `DryRun` set.

use aws_sdk_ec2::types::{AttributeBooleanValue, Tag};
use bulkhead_proto::v1::{Instance, PermissionCheck};
use bulkhead_provider_core::cloud::{
    Action, CloudError, ErrorKind, Ticket, paging::all_pages, writes::is_opted_in,
};
use futures::future::join_all;

use crate::{
    actions::*,
    ec2::Ec2,
    error::cloud_error,
    permission_check::{Outcome, is_no_answer, report, try_once},
};

/// An address reserved for documentation, which no real route has as its destination.
const DESTINATION: &str = "192.0.2.0/32";
const TAG_KEY: &str = "bulkhead.internal/permission-check";

/// Each action, and the duty that needs it.
const READS: [(Action, &str); 4] = [
    (DESCRIBE_INSTANCES, "every duty"),
    (
        DESCRIBE_AVAILABILITY_ZONES,
        "the zone-id label, where an instance does not give it",
    ),
    (DESCRIBE_INSTANCE_TOPOLOGY, "network topology labels"),
    (DESCRIBE_ROUTE_TABLES, "routes"),
];
const WRITES: [(Action, &str); 8] = [
    (CREATE_ROUTE, "routes"),
    (REPLACE_ROUTE, "routes, to move one without a gap"),
    (DELETE_ROUTE, "routes"),
    (
        MODIFY_INSTANCE_ATTRIBUTE,
        "routes and --disable-source-dest-check",
    ),
    (
        MODIFY_NETWORK_INTERFACE_ATTRIBUTE,
        "routes to instances with several interfaces",
    ),
    (CREATE_TAGS, "tagging"),
    (DELETE_TAGS, "tagging"),
    (TERMINATE_INSTANCES, "node-termination"),
];

/// Real resources, since a policy may depend on their tags.
#[derive(Default)]
struct Samples<'a> {
    instance: Option<&'a Instance>,
    table: Option<String>,
    /// Why it is not known whether there is a table.
    table_error: Option<CloudError>,
}

impl Outcome {
    /// A dry run is never answered with 200, whatever that reply holds.
    fn ignored_the_flag(&self) -> bool {
        match self {
            Self::Failed(error) => error.code == CloudError::BAD_REPLY,
            outcome => *outcome == Self::Performed,
        }
    }
}

impl Ec2 {
    pub(crate) async fn dry_run_every_action(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck> {
        let mut samples = Samples::default();
        let reads = READS.map(|(action, _)| self.dry_run(ticket, action, &samples));
        let mut outcomes = join_all(reads).await;
        // A stand-in for EC2 that ignored the flag would really terminate the sample.
        if outcomes.contains(&Outcome::Allowed) && !outcomes.iter().any(Outcome::ignored_the_flag) {
            samples.instance = sample;
            match self.some_route_table(ticket).await {
                Ok(table) => samples.table = table,
                Err(error) => samples.table_error = Some(error),
            }
            let writes = WRITES.map(|(action, _)| self.dry_run(ticket, action, &samples));
            outcomes.extend(join_all(writes).await);
        } else {
            let why = "the reads did not show that this endpoint honours DryRun";
            outcomes.extend(WRITES.map(|_| Outcome::NotTried(why)));
        }
        let duties = READS.into_iter().chain(WRITES);
        let check = |((action, duty), outcome): ((Action, &str), _)| {
            report(format!("ec2:{}", action.name), duty, outcome)
        };
        duties.zip(outcomes).map(check).collect()
    }

    async fn dry_run(&self, ticket: &Ticket, action: Action, samples: &Samples<'_>) -> Outcome {
        if is_route_change(action) && samples.table.is_none() {
            return match &samples.table_error {
                Some(error) if is_no_answer(error) => Outcome::Failed(error.clone()),
                _ => Outcome::NotTried("no route table of the cluster was found to try it on"),
            };
        }
        if WRITES.iter().any(|(write, _)| *write == action) && samples.instance.is_none() {
            return Outcome::NotTried("no live instance of the cluster was found to try it on");
        }
        // A right policy refuses any other instance.
        if action == TERMINATE_INSTANCES && !samples.instance.is_some_and(is_opted_in) {
            return Outcome::NotTried("no running instance has opted in to termination");
        }
        try_once(ticket, action, || self.send_dry(action, samples)).await
    }

    async fn send_dry(&self, action: Action, samples: &Samples<'_>) -> Result<(), CloudError> {
        macro_rules! dry {
            ($request:expr) => {
                ($request.dry_run(true).send().await.map(drop)).map_err(cloud_error)
            };
        }
        let ec2 = &self.client;
        let instance = samples.instance.map_or("", |instance| &instance.id);
        let primary = samples.instance.and_then(|it| it.interfaces.first());
        let interface = primary.map_or("", |interface| &interface.id);
        let table = samples.table.as_deref().unwrap_or_default();
        let unchanged = AttributeBooleanValue::builder()
            .value(!primary.is_some_and(|interface| interface.forwarding))
            .build();
        let tag = Tag::builder().key(TAG_KEY).value("").build();
        match action.name {
            "DescribeInstances" => dry!(ec2.describe_instances().max_results(5)),
            "DescribeAvailabilityZones" => dry!(ec2.describe_availability_zones()),
            "DescribeInstanceTopology" => dry!(ec2.describe_instance_topology()),
            "DescribeRouteTables" => dry!(ec2.describe_route_tables().max_results(5)),
            "CreateRoute" => dry!(
                (ec2.create_route().route_table_id(table))
                    .destination_cidr_block(DESTINATION)
                    .network_interface_id(interface)
            ),
            "ReplaceRoute" => dry!(
                (ec2.replace_route().route_table_id(table))
                    .destination_cidr_block(DESTINATION)
                    .network_interface_id(interface)
            ),
            "DeleteRoute" => {
                dry!((ec2.delete_route().route_table_id(table)).destination_cidr_block(DESTINATION))
            }
            "ModifyInstanceAttribute" => dry!(
                (ec2.modify_instance_attribute().instance_id(instance))
                    .source_dest_check(unchanged)
            ),
            "ModifyNetworkInterfaceAttribute" => dry!(
                (ec2.modify_network_interface_attribute())
                    .network_interface_id(interface)
                    .source_dest_check(unchanged)
            ),
            "CreateTags" => dry!(ec2.create_tags().resources(instance).tags(tag)),
            "DeleteTags" => dry!(ec2.delete_tags().resources(instance).tags(tag)),
            "TerminateInstances" => dry!(ec2.terminate_instances().instance_ids(instance)),
            other => Err(CloudError::new(ErrorKind::Rejected, "NoDryRun", other)),
        }
    }

    async fn some_route_table(&self, ticket: &Ticket) -> Result<Option<String>, CloudError> {
        if let Some(configured) = self.route_table_ids.first() {
            return Ok(Some(configured.clone()));
        }
        let request = self.client.describe_route_tables().max_results(100);
        let request = &request.filters(self.cluster.filter());
        let tables = all_pages(|token| async move {
            let attempt = || async {
                let request = request.clone().set_next_token(token.clone());
                request.send().await.map_err(cloud_error)
            };
            let reply = ticket.send(DESCRIBE_ROUTE_TABLES, attempt).await?;
            Ok((reply.route_tables.unwrap_or_default(), reply.next_token))
        });
        let mut tables = tables.await?.into_iter();
        let ours = tables.find(|table| self.cluster.marks(table.tags()));
        Ok(ours.and_then(|table| table.route_table_id))
    }
}

fn is_route_change(action: Action) -> bool {
    [CREATE_ROUTE, REPLACE_ROUTE, DELETE_ROUTE].contains(&action)
}
