//! Routes. OCI has no call for one rule: a write replaces a table's whole list.

mod rules;
mod write;

use std::time::Duration;

use async_trait::async_trait;
use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::{
    cloud::routing::{Route, RouteEdit, RouteTarget, Routing, Table},
    cloud::{CloudError, ErrorKind, Ticket},
};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use ipnet::IpNet;
use serde_json::json;
use tokio::time::Instant;

use self::{
    rules::{Edit, NextHop, Rules},
    write::Outcome,
};
use crate::{
    actions::{
        GET_PRIVATE_IP, GET_ROUTE_TABLE, GET_VCN, LIST_PRIVATE_IPS, READ_NETWORK, UPDATE_VNIC,
        USE_VNICS,
    },
    api::{Call, if_visible, needs_policy},
    model::{PrivateIp, RouteTable, Vcn},
    oci::Oci,
};

const VCN_RANGES_KEPT: Duration = Duration::from_secs(300);
const CONCURRENT_READS: usize = 8;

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
        // Removals, then replacements, then what needs room.
        pending.sort_by_key(|(_, edit)| (edit.to.is_some(), edit.expected.is_none()));
        for (place, outcome) in self.write_what_fits(ticket, table_id, pending.into()).await {
            outcomes[place] = outcome;
        }
        outcomes
    }

    async fn dead_ends(
        &self,
        ticket: &Ticket,
        table_id: &str,
        suspects: &[&Route],
    ) -> Result<Vec<IpNet>, CloudError> {
        let table = self.read_table(ticket, table_id).await?;
        let rules = Rules::new(&self.profile.cluster_id, table.route_rules);
        let hops = (suspects.iter()).filter_map(|it| Some((it.destination, rules.next_hop(it)?)));
        let reads = hops.map(|(destination, id)| async move {
            let call = Call::get(GET_PRIVATE_IP, &["privateIps", id]);
            let read = if_visible(self.api.send(ticket, &call).await);
            read.map(|found| found.is_none().then_some(destination))
        });
        let reads = stream::iter(Vec::from_iter(reads)).buffered(CONCURRENT_READS);
        let dead: Vec<_> = reads.try_collect().await?;
        Ok(dead.into_iter().flatten().collect())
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
        (outcome.map(drop)).map_err(|error| needs_policy(error, USE_VNICS, vnic_id))
    }
}

impl Oci {
    async fn read_table(&self, ticket: &Ticket, id: &str) -> Result<RouteTable, CloudError> {
        let path = ["routeTables", id];
        let read = self.api.get(ticket, GET_ROUTE_TABLE, &path).await;
        read.map_err(|error| needs_policy(error, READ_NETWORK, id))
    }

    async fn table(&self, ticket: &Ticket, id: &str) -> Result<Table, CloudError> {
        let table = self.read_table(ticket, id).await?;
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
            self.warn_of_own_table(vnic_id);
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

    /// Traffic from such a VNIC passes its subnet's table by, and with it our rules.
    fn warn_of_own_table(&self, vnic_id: &str) {
        let table = (self.vnics.peek(vnic_id)).and_then(|(_, vnic)| vnic.route_table_id);
        if let Some(table) = table.filter(|id| !self.route_table_ids.contains(id)) {
            tracing::warn!(
                vnic = vnic_id,
                table,
                "the VNIC has a route table of its own, so its Node reaches no other Node's pods; \
                 add that table to routeTables"
            );
        }
    }
}

fn primary_vnic(instance: &Instance) -> Result<&str, CloudError> {
    let primary = instance.interfaces.first().map(|vnic| vnic.id.as_str());
    primary.ok_or_else(|| rejected(format!("{} has no VNIC", instance.id)))
}

fn rejected(message: String) -> CloudError {
    CloudError::new(ErrorKind::Rejected, "CannotRoute", message)
}
