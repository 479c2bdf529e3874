//! The listing that confirms an absence. Nodes that fall due together share one call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bulkhead_client::{Client, Error};
use bulkhead_proto::v1::{InstanceFilter, ListInstancesRequest};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

const SHARED_FOR: Duration = Duration::from_secs(1);
/// Other scopes' Nodes wait behind the caller. The provider lists on, and answers the next call.
const WAIT_FOR_A_SCOPE: Duration = Duration::from_secs(1);

type Shared = Arc<Mutex<Option<LastListing>>>;

/// By the scopes that are listed, so that one's outage holds up no other's.
#[derive(Default)]
pub(super) struct ListingCheck(parking_lot::Mutex<BTreeMap<Vec<String>, Shared>>);

struct LastListing {
    /// The listing began no earlier.
    listed_after: Instant,
    heard_at: Instant,
    epoch: u64,
    sees_the_cluster: Option<bool>,
}

impl ListingCheck {
    /// Whether a listing begun after `since` shows any instance of the cluster. `None` is unknown.
    /// That each of several `scopes` shows one is for the provider to check, at every absence.
    pub async fn sees_the_cluster(
        &self,
        provider: &Client,
        scopes: Vec<String>,
        since: Instant,
    ) -> Option<bool> {
        if scopes.is_empty() {
            return self.check(provider, scopes, since).await;
        }
        let check = self.check(provider, scopes, since);
        timeout(WAIT_FOR_A_SCOPE, check).await.ok().flatten()
    }

    async fn check(&self, provider: &Client, scopes: Vec<String>, since: Instant) -> Option<bool> {
        let shared = self.0.lock().entry(scopes.clone()).or_default().clone();
        let mut last = shared.lock().await;
        if let Some(last) = &*last
            && last.heard_at.elapsed() < SHARED_FOR
            && last.epoch == provider.epoch()
            && (last.listed_after >= since || last.sees_the_cluster.is_none())
        {
            return last.sees_the_cluster;
        }
        let (asked_at, epoch) = (Instant::now(), provider.epoch());
        let listing = list(provider, scopes, asked_at - since).await;
        let listing = listing.inspect_err(|error| tracing::debug!(%error, "the listing failed"));
        let (sees_the_cluster, age) = listing.ok().unzip();
        let began = age.flatten().and_then(|age| asked_at.checked_sub(age));
        *last = Some(LastListing {
            listed_after: began.map_or(since, |began| began.max(since)),
            heard_at: Instant::now(),
            epoch,
            sees_the_cluster,
        });
        sees_the_cluster
    }
}

/// Whether the listing has any instance, and its age.
async fn list(
    provider: &Client,
    scopes: Vec<String>,
    max_age: Duration,
) -> Result<(bool, Option<Duration>), Error> {
    let mut request = ListInstancesRequest {
        page_size: 1,
        max_age: Some(max_age.try_into().unwrap_or_default()),
        filter: (!scopes.is_empty()).then(|| InstanceFilter {
            scopes,
            ..InstanceFilter::default()
        }),
        ..ListInstancesRequest::default()
    };
    loop {
        let page = provider.list_instances(request.clone()).await?;
        if !page.instances.is_empty() || page.next_page_token.is_empty() {
            let age = page.age.and_then(|age| age.try_into().ok());
            return Ok((!page.instances.is_empty(), age));
        }
        request.page_token = page.next_page_token;
    }
}
