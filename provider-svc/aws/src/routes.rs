//! Routes on EC2: one request for each change. Upstream's IAM policy lacks `ReplaceRoute` and
//! `ModifyNetworkInterfaceAttribute`, so neither is needed where another call will do.

mod table;

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::types::AttributeBooleanValue;
use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::{
    cloud::routing::{RouteEdit, RouteError, Routing, Table},
    cloud::{CloudError, ErrorKind, Ticket, paging::all_pages},
};
use ipnet::IpNet;
use tokio::time::Instant;

use crate::{
    actions::{
        CREATE_ROUTE, DELETE_ROUTE, DESCRIBE_ROUTE_TABLES, MODIFY_INSTANCE_ATTRIBUTE,
        MODIFY_NETWORK_INTERFACE_ATTRIBUTE, REPLACE_ROUTE,
    },
    ec2::Ec2,
    error::cloud_error,
    filter,
};

const PAGE_SIZE: i32 = 100;
/// EC2's answer to naming an instance that has several interfaces.
const SEVERAL_INTERFACES: &str = "InvalidInstanceID";
/// After this long `ReplaceRoute` is tried again, in case the policy has gained it.
const DENIAL_HOLDS: Duration = Duration::from_secs(600);

/// What a request names as its target.
#[derive(Clone, Copy)]
enum Via<'a> {
    Instance(&'a str),
    Interface(&'a str),
}

#[async_trait]
impl Routing for Ec2 {
    async fn tables(&self, ticket: &Ticket) -> Result<Vec<Table>, CloudError> {
        let (named, vpc) = (&self.route_table_ids, &self.profile.network_id);
        let filters = match (named.is_empty(), vpc.is_empty()) {
            (false, _) => vec![filter::exactly("route-table-id", named)],
            (true, false) => vec![self.cluster.filter(), filter::exactly("vpc-id", [vpc])],
            (true, true) => vec![self.cluster.filter()],
        };
        let request = (self.client.describe_route_tables())
            .set_filters(Some(filters))
            .max_results(PAGE_SIZE);
        let page = |token| {
            let request = request.clone().set_next_token(token);
            async move {
                let attempt = || async { request.clone().send().await.map_err(cloud_error) };
                let reply = ticket.send(DESCRIBE_ROUTE_TABLES, attempt).await?;
                Ok((reply.route_tables.unwrap_or_default(), reply.next_token))
            }
        };
        let mut found = all_pages(page).await?;
        found.retain(|table| !named.is_empty() || self.cluster.marks(table.tags()));
        let tables: Vec<_> = (found.iter())
            .filter_map(|found| table::translate(found, &self.cluster))
            .collect();
        self.warn_of_missing(&tables);
        Ok(tables)
    }

    fn how_to_add_a_table(&self) -> String {
        let (region, tag) = (&self.profile.region, self.cluster.key());
        match (&*self.route_table_ids, &*self.profile.network_id) {
            ([], vpc) => format!(
                "tag the route tables of its subnets in {} with {tag}=shared, or name them with \
                 RouteTableID in the cloud-config",
                if vpc.is_empty() { region } else { vpc },
            ),
            (named, _) => format!(
                "correct RouteTableID in the cloud-config, since {region} has no {}",
                named.join(" or ")
            ),
        }
    }

    async fn instances_behind(
        &self,
        ticket: &Ticket,
        interface_ids: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let mut found = Vec::new();
        for ids in interface_ids.chunks(filter::MAX_VALUES) {
            let attached = filter::exactly("network-interface.network-interface-id", ids);
            found.extend(self.describe_all(ticket, vec![attached]).await?);
        }
        Ok(found)
    }

    fn writes_whole_tables(&self) -> bool {
        false
    }

    async fn apply(
        &self,
        ticket: &Ticket,
        table_id: &str,
        changes: &[RouteEdit],
    ) -> Vec<Result<(), RouteError>> {
        let mut outcomes = Vec::new();
        for change in changes {
            let write = RouteWrite {
                ec2: self,
                ticket,
                table_id,
                destination: change.destination(),
            };
            let outcome = match change {
                RouteEdit::Create(_, target) => write.create(target).await,
                RouteEdit::Replace(_, target, _) => write.replace(target).await,
                RouteEdit::Delete(..) => write.delete().await,
            };
            outcomes.push(outcome.map_err(route_error));
        }
        outcomes
    }

    async fn enable_forwarding(
        &self,
        ticket: &Ticket,
        instance: &Instance,
    ) -> Result<(), CloudError> {
        let off = || AttributeBooleanValue::builder().value(false).build();
        via_primary(instance, |via| async move {
            match via {
                Via::Instance(id) => {
                    let request = self.client.modify_instance_attribute().instance_id(id);
                    let request = request.source_dest_check(off());
                    let attempt = || async { request.clone().send().await.map_err(cloud_error) };
                    (ticket.send(MODIFY_INSTANCE_ATTRIBUTE, attempt).await).map(drop)
                }
                Via::Interface(id) => {
                    let request = self.client.modify_network_interface_attribute();
                    let request = request.network_interface_id(id).source_dest_check(off());
                    let attempt = || async { request.clone().send().await.map_err(cloud_error) };
                    (ticket
                        .send(MODIFY_NETWORK_INTERFACE_ATTRIBUTE, attempt)
                        .await)
                        .map(drop)
                }
            }
        })
        .await
    }
}

impl Ec2 {
    /// With no table at all, the call fails and says so.
    fn warn_of_missing(&self, tables: &[Table]) {
        let mut missing = self.route_table_ids.clone();
        missing.retain(|id| !tables.is_empty() && tables.iter().all(|table| table.id != *id));
        let mut warned = self.route_memory.missing_tables.lock();
        if *warned != missing && !missing.is_empty() {
            tracing::warn!(
                ?missing,
                "RouteTableID names route tables that EC2 does not show"
            );
        }
        *warned = missing;
    }
}

struct RouteWrite<'a> {
    ec2: &'a Ec2,
    ticket: &'a Ticket,
    table_id: &'a str,
    destination: IpNet,
}

/// The SDK's route requests have the same setters and no trait in common.
macro_rules! send_route {
    ($write:expr, $operation:ident, $action:expr $(, $via:expr)?) => {{
        let request = $write.ec2.client.$operation().route_table_id($write.table_id);
        let request = match $write.destination {
            IpNet::V4(cidr) => request.destination_cidr_block(cidr.to_string()),
            IpNet::V6(cidr) => request.destination_ipv6_cidr_block(cidr.to_string()),
        };
        $(let request = match $via {
            Via::Instance(id) => request.instance_id(id),
            Via::Interface(id) => request.network_interface_id(id),
        };)?
        let attempt = || async { request.clone().send().await.map_err(cloud_error) };
        $write.ticket.send($action, attempt).await.map(drop)
    }};
}

impl RouteWrite<'_> {
    async fn create(&self, target: &Instance) -> Result<(), CloudError> {
        let create = |via| async move { send_route!(self, create_route, CREATE_ROUTE, via) };
        via_primary(target, create).await
    }

    async fn delete(&self) -> Result<(), CloudError> {
        match send_route!(self, delete_route, DELETE_ROUTE) {
            Err(error) if error.code == "InvalidRoute.NotFound" => Ok(()),
            outcome => outcome,
        }
    }

    async fn replace(&self, target: &Instance) -> Result<(), CloudError> {
        let denied_at = &self.ec2.route_memory.replace_denied_at;
        if denied_at
            .lock()
            .is_none_or(|at| at.elapsed() > DENIAL_HOLDS)
        {
            let replace = |via| async move { send_route!(self, replace_route, REPLACE_ROUTE, via) };
            match via_primary(target, replace).await {
                Err(error) if error.code == "UnauthorizedOperation" => {
                    *denied_at.lock() = Some(Instant::now());
                }
                // What EC2 says when the route has gone meanwhile.
                Err(error) if error.code == "InvalidParameterValue" => {
                    let ticket = &self.ticket.without_last_look();
                    return RouteWrite { ticket, ..*self }.create(target).await;
                }
                outcome => return outcome,
            }
        }
        self.delete().await?;
        // The route that the last look expects is gone now.
        let ticket = &self.ticket.without_last_look();
        let then = RouteWrite { ticket, ..*self };
        then.create(target).await.map_err(|mut error| {
            error.message = format!("the old route was deleted, but then: {}", error.message);
            // These kinds would say that nothing was sent.
            error.kind = match error.kind {
                ErrorKind::Withheld => ErrorKind::Abandoned,
                kind if kind.is_unsent() => ErrorKind::Unavailable,
                kind => kind,
            };
            error
        })
    }
}

/// Names the instance if it has one interface, as upstream does, and else the primary interface.
async fn via_primary<'a, F>(
    target: &'a Instance,
    request: impl Fn(Via<'a>) -> F,
) -> Result<(), CloudError>
where
    F: Future<Output = Result<(), CloudError>>,
{
    match &*target.interfaces {
        [] => request(Via::Instance(&target.id)).await,
        [only] => match request(Via::Instance(&target.id)).await {
            Err(error) if error.code == SEVERAL_INTERFACES => {
                request(Via::Interface(&only.id)).await
            }
            outcome => outcome,
        },
        [primary, ..] => request(Via::Interface(&primary.id)).await,
    }
}

fn route_error(error: CloudError) -> RouteError {
    match &*error.code {
        "RouteLimitExceeded" | "ResourceCountLimitExceeded" => RouteError::TableFull(format!(
            "it is at the Amazon VPC quota \"Routes per route table\" ({}), which Service Quotas \
             can raise to 1,000",
            error.code
        )),
        "RouteAlreadyExists" | "InvalidRouteTableID.NotFound" => RouteError::Outdated,
        _ => error.into(),
    }
}
