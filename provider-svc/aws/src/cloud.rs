//! The cloud trait, on EC2.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bulkhead_proto::v1::{Instance, PermissionCheck};
use bulkhead_provider_core::cloud::balancing::Balancing;
use bulkhead_provider_core::cloud::routing::Routing;
use bulkhead_provider_core::cloud::writes::InstanceWrites;
use bulkhead_provider_core::cloud::{
    Cloud, CloudError, Field, Labels, NameSearch, Page, Profile, Ticket, paging,
};

use crate::{describe, ec2::Ec2, filter, naming};

#[async_trait]
impl Cloud for Ec2 {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn account(&self) -> Option<String> {
        self.pages.account.get().cloned()
    }

    fn instance_writes(&self) -> Option<&dyn InstanceWrites> {
        Some(self)
    }

    fn name_search(&self, node_name: &str) -> NameSearch {
        naming::name_search(node_name)
    }

    async fn list_page(&self, ticket: &Ticket, token: Option<&str>) -> Result<Page, CloudError> {
        let filters = [self.cluster.filter()];
        let (found, next) = self
            .pages
            .get(ticket, &filters, token.map(str::to_owned))
            .await?;
        let found = describe::instances(found).filter(|one| self.cluster.marks(one.tags()));
        Ok(Page {
            next: paging::next_token(next, |next| token == Some(next))?,
            instances: self.translate(ticket, found).await?,
        })
    }

    async fn look_up(
        &self,
        ticket: &Ticket,
        field: Field,
        values: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let values: Vec<_> = values.iter().filter(|v| filter::is_sendable(v)).collect();
        if values.is_empty() {
            return Ok(Vec::new());
        }
        // IDs go in a filter, because `InstanceId.N` fails the request for one unknown ID.
        let name = match field {
            Field::Id => "instance-id",
            Field::Name(name) => name,
        };
        let only_filter = filter::exactly(name, values);
        self.describe_all(ticket, vec![only_filter]).await
    }

    async fn look_up_in_zone(
        &self,
        ticket: &Ticket,
        ids: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        self.describe_named(ticket, ids.to_vec()).await
    }

    async fn late_labels(
        &self,
        ticket: &Ticket,
        instances: &[Instance],
    ) -> Result<BTreeMap<String, Labels>, CloudError> {
        self.fetch_late_labels(ticket, instances).await
    }

    fn routing(&self) -> Option<&dyn Routing> {
        Some(self)
    }

    fn balancing(&self) -> Option<&dyn Balancing> {
        Some(&self.balancers)
    }

    async fn check_permissions(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck> {
        self.dry_run_every_action(ticket, sample).await
    }
}
