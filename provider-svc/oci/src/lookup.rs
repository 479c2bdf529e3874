//! What listings cannot answer: one instance by OCID, and the instances outside the VCN.
//! A 404 may mean "not authorised", so alone it is never absence.

use std::{collections::HashSet, sync::Arc};

use bulkhead_proto::v1::Instance;
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};
use tokio::time::Instant;

use crate::{
    actions::{GET_INSTANCE, READ_INSTANCES},
    api::{if_visible, instances_in, needs_policy},
    http::HIDDEN,
    model::Machine,
    network::Freshness,
    oci::Oci,
};

impl Oci {
    /// `None` is absent.
    pub(crate) async fn find(
        &self,
        ticket: &Ticket,
        id: &str,
    ) -> Result<Option<Instance>, CloudError> {
        let began = Instant::now();
        let read = self
            .api
            .get::<Machine>(ticket, GET_INSTANCE, &["instances", id])
            .await;
        let Some(machine) = if_visible(read)? else {
            return self.confirm_absence(ticket, id).await.map(|()| None);
        };
        if machine.id != id {
            return Err(CloudError::bad_reply("OCI answered with another instance"));
        }
        let mut links = Vec::new();
        if !machine.is_ending() {
            let mut all = self
                .links(ticket, &machine.compartment_id, Some(id))
                .await?;
            links = all.remove(id).unwrap_or_default();
        }
        let wirings = self
            .wirings(ticket, &[&links], Freshness::Since(began))
            .await?;
        if !links.is_empty() && self.is_inside(&links) {
            self.learn_compartment(&machine.compartment_id);
        }
        let wiring = wirings.into_iter().next().unwrap_or_default();
        Ok(Some(self.translate(
            &machine,
            wiring,
            self.belongs(&machine, &links),
        )))
    }

    /// The live instances of the configured compartments that have no VNIC in the cluster's VCN.
    pub(crate) async fn read_outside_vcn(
        &self,
        ticket: &Ticket,
    ) -> Result<Arc<[Instance]>, CloudError> {
        let mut outside = Vec::new();
        if self.profile.network_id.is_empty() {
            return Ok(outside.into());
        }
        for compartment in &self.compartments {
            let machines: Vec<Machine> = (self.api.list(ticket, &instances_in(compartment)).await)
                .map_err(|error| needs_policy(error, READ_INSTANCES, compartment))?;
            let all_links = self.links(ticket, compartment, None).await?;
            let (machines, links): (Vec<_>, Vec<_>) = (machines.iter())
                .filter_map(|machine| Some((machine, all_links.get(&machine.id)?.as_slice())))
                .filter(|(machine, links)| !machine.is_ending() && !self.is_inside(links))
                .unzip();
            let wirings = self.wirings(ticket, &links, Freshness::Remembered).await?;
            for (machine, wiring) in machines.into_iter().zip(wirings) {
                outside.push(self.translate(machine, wiring, false));
            }
        }
        Ok(outside.into())
    }

    /// Succeeds if the compartment where it was last seen can be listed, from now on and in
    /// full, and lacks it. For an instance never seen, that is every configured compartment.
    async fn confirm_absence(&self, ticket: &Ticket, id: &str) -> Result<(), CloudError> {
        let refused_at = Instant::now();
        let last_seen_in = self.last_compartment_of(id).map(|one| vec![one]);
        for compartment in last_seen_in.as_ref().unwrap_or(&self.compartments) {
            let list = async {
                let machines: Vec<Machine> =
                    self.api.list(ticket, &instances_in(compartment)).await?;
                Ok(Arc::new(HashSet::from_iter(
                    machines.into_iter().map(|it| it.id),
                )))
            };
            let listed = (self
                .listed_ids
                .get(compartment, Some(refused_at), list)
                .await)
                .map_err(|error| needs_policy(error, READ_INSTANCES, compartment))?;
            if listed.contains(id) {
                let message = format!("{id} is listed, but cannot be read; allow {READ_INSTANCES}");
                return Err(CloudError::new(ErrorKind::Denied, HIDDEN, message));
            }
        }
        Ok(())
    }
}
