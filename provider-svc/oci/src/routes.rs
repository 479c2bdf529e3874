//! Routes. OCI has no call for one rule: a write replaces a table's whole list.

mod rules;

use std::{collections::VecDeque, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::{
    cloud::routing::{Route, RouteEdit, RouteError, RouteTarget, Routing, Table},
    cloud::{CloudError, ErrorKind, Ticket},
};
use futures::{StreamExt, future::try_join_all, stream};
use ipnet::IpNet;
use serde_json::json;
use tokio::time::Instant;

use self::rules::{Edit, NextHop, Rules};
use crate::{
    actions::{
        GET_ROUTE_TABLE, GET_VCN, LIST_PRIVATE_IPS, MANAGE_NETWORK, READ_NETWORK,
        UPDATE_ROUTE_TABLE, UPDATE_VNIC,
    },
    api::{Call, needs_policy},
    http::STALE_ETAG,
    model::{PrivateIp, RouteTable, Vcn},
    oci::Oci,
    writes::RACES,
};

const VCN_RANGES_KEPT: Duration = Duration::from_secs(300);
const CONCURRENT_READS: usize = 8;

type Outcome = Result<(), RouteError>;

#[async_trait]
impl Routing for Oci {
    async fn tables(&self, ticket: &Ticket) -> Result<Vec<Table>, CloudError> {
        try_join_all(self.route_table_ids.iter().map(|id| self.table(ticket, id))).await
    }

    fn how_to_add_a_table(&self) -> String {
        "list its OCID under routeTables in the provider's cloud-config".to_owned()
    }

    fn writes_whole_tables(&self) -> bool {
        true
    }

    fn needs_forwarding_first(&self) -> bool {
        true
    }

    async fn apply(&self, ticket: &Ticket, table_id: &str, changes: &[RouteEdit]) -> Vec<Outcome> {
        let edits = Vec::from_iter(changes.iter().map(|change| self.edit_for(ticket, change)));
        let edits: Vec<_> = stream::iter(edits)
            .buffered(CONCURRENT_READS)
            .collect()
            .await;
        let mut outcomes = vec![Ok(()); changes.len()];
        let mut pending = Vec::new();
        for (place, edit) in edits.into_iter().enumerate() {
            match edit {
                Ok(edit) => pending.push((place, edit)),
                Err(error) => outcomes[place] = Err(error.into()),
            }
        }
        pending.sort_by_key(|(place, _)| matches!(changes[*place], RouteEdit::Create(..)));
        for (place, outcome) in self.write_what_fits(ticket, table_id, pending.into()).await {
            outcomes[place] = outcome;
        }
        outcomes
    }

    async fn enable_forwarding(
        &self,
        ticket: &Ticket,
        instance: &Instance,
    ) -> Result<(), CloudError> {
        let vnic_id = primary_vnic(instance)?;
        let call = Call::put(
            UPDATE_VNIC,
            &["vnics", vnic_id],
            json!({ "skipSourceDestCheck": true }),
        );
        let outcome = self.api.send(ticket, &call).await;
        self.vnics.forget(vnic_id);
        (outcome.map(drop)).map_err(|error| needs_policy(error, MANAGE_NETWORK, vnic_id))
    }
}

impl Oci {
    async fn table(&self, ticket: &Ticket, id: &str) -> Result<Table, CloudError> {
        let table: RouteTable = (self
            .api
            .get(ticket, GET_ROUTE_TABLE, &["routeTables", id])
            .await)
            .map_err(|error| needs_policy(error, READ_NETWORK, id))?;
        let (its_vcn, ours) = (&table.vcn_id, &self.profile.network_id);
        if !ours.is_empty() && its_vcn != ours {
            return Err(rejected(format!(
                "{id} is in {its_vcn}, not in the cluster's VCN; correct routeTables"
            )));
        }
        let local = self
            .ranges_of(ticket, its_vcn)
            .await?
            .into_iter()
            .map(|destination| Route {
                destination,
                target: RouteTarget::Local,
                blackhole: false,
            });
        let rules = Rules::new(&self.profile.cluster_id, table.route_rules);
        Ok(Table {
            id: id.to_owned(),
            exclusive: rules.all_ours_name_the_cluster(),
            routes: local.chain(rules.routes()).collect(),
        })
    }

    async fn ranges_of(&self, ticket: &Ticket, vcn_id: &str) -> Result<Vec<IpNet>, CloudError> {
        let read = async {
            let vcn: Vcn = self.api.get(ticket, GET_VCN, &["vcns", vcn_id]).await?;
            let blocks = vcn
                .cidr_blocks
                .unwrap_or_else(|| Vec::from_iter(vcn.cidr_block));
            // These ranges keep routes from being changed, so none may go missing.
            let ranges: Option<Vec<_>> = blocks.iter().map(|block| block.parse().ok()).collect();
            (ranges.filter(|ranges| !ranges.is_empty()))
                .ok_or_else(|| CloudError::bad_reply("OCI described a VCN without its ranges"))
        };
        let recent = Instant::now().checked_sub(VCN_RANGES_KEPT);
        (self.vcn_ranges.get(vcn_id, recent, read).await)
            .map_err(|error| needs_policy(error, READ_NETWORK, vcn_id))
    }

    /// A rule's target is the OCID of a private IP, which lasts as long as its VNIC.
    async fn edit_for(&self, ticket: &Ticket, change: &RouteEdit) -> Result<Edit, CloudError> {
        let edit = |to| Edit {
            destination: change.destination(),
            expected: change.expected().cloned(),
            to,
        };
        let Some(instance) = change.target() else {
            return Ok(edit(None));
        };
        let vnic_id = primary_vnic(instance)?;
        let read = async {
            let list = Call::get(LIST_PRIVATE_IPS, &["privateIps"]).with("vnicId", vnic_id);
            let all: Vec<PrivateIp> = self.api.list(ticket, &list).await?;
            let primary = all.into_iter().find(|ip| ip.is_primary == Some(true));
            (primary.map(|ip| ip.id))
                .ok_or_else(|| rejected(format!("{} has no private IPv4 address", instance.id)))
        };
        Ok(edit(Some(NextHop {
            instance_id: instance.id.clone(),
            private_ip_id: (self.private_ips.get(vnic_id, None, read).await)
                .map_err(|error| needs_policy(error, READ_NETWORK, vnic_id))?,
        })))
    }

    /// One write for all, unless OCI refuses what is in it: the table is then full, or some
    /// target has just gone. Halving finds what does fit, in a number of writes that grows with
    /// the logarithm of the edits.
    async fn write_what_fits(
        &self,
        ticket: &Ticket,
        table_id: &str,
        mut pending: VecDeque<(usize, Edit)>,
    ) -> Vec<(usize, Outcome)> {
        let mut outcomes = Vec::new();
        let (mut size, mut bad_edits) = (pending.len(), 0);
        while !pending.is_empty() {
            let count = size.min(pending.len());
            let edits: Vec<_> = pending.iter().take(count).map(|(_, edit)| edit).collect();
            let (settled, error) = match self.rewrite(ticket, table_id, &edits).await {
                Ok(applied) => {
                    outcomes.extend(pending.drain(..count).map(|(place, _)| place).zip(applied));
                    continue;
                }
                Err(error) if is_about_the_rules(&error) && count > 1 => {
                    size = count / 2;
                    continue;
                }
                Err(error) if error.code == "LimitExceeded" => {
                    let why = format!("{}; ask Oracle for more rules a table", error.message);
                    (pending.len(), RouteError::TableFull(why))
                }
                // A second bad edit suggests that the fault is in a rule that is not ours.
                Err(error) if is_about_the_rules(&error) && bad_edits == 0 => (1, error.into()),
                Err(error) => (pending.len(), error.into()),
            };
            outcomes.extend(
                pending
                    .drain(..settled)
                    .map(|(place, _)| (place, Err(error.clone()))),
            );
            (size, bad_edits) = (pending.len(), bad_edits + 1);
        }
        outcomes
    }

    /// One read-modify-write, begun again if somebody else writes in between.
    async fn rewrite(
        &self,
        ticket: &Ticket,
        table_id: &str,
        edits: &[&Edit],
    ) -> Result<Vec<Outcome>, CloudError> {
        let path = ["routeTables", table_id];
        let mut races = 0;
        loop {
            let read = (self
                .api
                .send(ticket, &Call::get(GET_ROUTE_TABLE, &path))
                .await)
                .map_err(|error| needs_policy(error, READ_NETWORK, table_id))?;
            let before = Rules::new(
                &self.profile.cluster_id,
                read.json::<RouteTable>()?.route_rules,
            );
            let mut after = before.clone();
            let outcomes = edits.iter().map(|edit| after.apply(edit)).collect();
            if after == before {
                return Ok(outcomes);
            }
            let call = Call::put(UPDATE_ROUTE_TABLE, &path, after.into_body()).guarded_by(&read)?;
            match self.api.send(ticket, &call).await {
                Ok(_) => return Ok(outcomes),
                Err(error) if error.code == STALE_ETAG && races < RACES => races += 1,
                Err(error) => return Err(needs_policy(error, MANAGE_NETWORK, table_id)),
            }
        }
    }
}

fn is_about_the_rules(error: &CloudError) -> bool {
    let codes = [
        "LimitExceeded",
        "InvalidParameter",
        "RelatedResourceNotAuthorizedOrNotFound",
    ];
    codes.contains(&error.code.as_str())
}

fn primary_vnic(instance: &Instance) -> Result<&str, CloudError> {
    let primary = instance.interfaces.first().map(|vnic| vnic.id.as_str());
    primary.ok_or_else(|| rejected(format!("{} has no VNIC", instance.id)))
}

fn rejected(message: String) -> CloudError {
    CloudError::new(ErrorKind::Rejected, "CannotRoute", message)
}
