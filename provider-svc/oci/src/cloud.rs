//! The cloud trait, on OCI.

use std::sync::Arc;

use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance, PermissionCheck};
use bulkhead_provider_core::cloud::{
    Cloud, CloudError, ErrorKind, Field, NameSearch, Page, Profile, Ticket, routing::Routing,
    writes::InstanceWrites,
};
use tokio::time::Instant;

use crate::oci::Oci;

#[async_trait]
impl Cloud for Oci {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn account(&self) -> Option<String> {
        self.api.auth.tenancy()
    }

    /// Host labels and addresses cannot be searched for, so no name is ever sent.
    fn name_search(&self, _: &str) -> NameSearch {
        NameSearch::Listing
    }

    /// It is the display name, which Oracle's controller also tries first.
    fn first_name_wins(&self) -> bool {
        true
    }

    async fn list_page(&self, ticket: &Ticket, token: Option<&str>) -> Result<Page, CloudError> {
        self.next_page(ticket, token).await
    }

    async fn look_up(
        &self,
        ticket: &Ticket,
        field: Field,
        values: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let (Field::Id, [id]) = (field, values) else {
            let message = "OCI finds instances by ID, one a request";
            return Err(CloudError::new(ErrorKind::Rejected, "BadLookup", message));
        };
        Ok(Vec::from_iter(self.find(ticket, id).await?))
    }

    async fn unlisted(
        &self,
        ticket: &Ticket,
        not_before: Instant,
    ) -> Result<Arc<[Instance]>, CloudError> {
        let read = self.read_outside_vcn(ticket);
        self.outside_vcn.get("", Some(not_before), read).await
    }

    async fn check_permissions(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck> {
        self.try_every_read(ticket, sample).await
    }

    fn routing(&self) -> Option<&dyn Routing> {
        Some(self)
    }

    fn instance_writes(&self) -> Option<&dyn InstanceWrites> {
        self.can(Capability::Terminate).then_some(self)
    }
}
