//! The clients, and all that is remembered between passes.

use std::{sync::Arc, time::Duration};

use bulkhead_provider_core::cloud::{Action, CloudError, ErrorKind, Ticket};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    api::{
        Api,
        classic::Classics,
        network::{Attached, Networks},
        vpc::Terrain,
    },
    firewall::Firewall,
    listing::Listing,
    model::Subnet,
    view::Views,
};
use crate::config::BalancingConfig;

/// After this long an action is tried again, in case the policy has gained it.
const DENIAL_HOLDS: Duration = Duration::from_secs(600);

pub(super) struct Elb {
    pub api: Api,
    pub config: BalancingConfig,
    pub views: Views,
    pub firewall: Firewall,
    classics: Listing<Classics>,
    networks: Listing<Networks>,
    target_groups: Listing<Vec<Attached>>,
    subnets: Listing<Vec<Subnet>>,
    terrain: Listing<Terrain>,
    /// When each action that we can do without was last denied.
    denials: Mutex<Vec<(&'static str, Instant)>>,
}

/// When the read began, and what it gave.
type Listed<T> = Result<(Instant, Arc<T>), CloudError>;

impl Elb {
    pub fn new(api: Api, config: BalancingConfig) -> Self {
        Self {
            api,
            config,
            views: Views::default(),
            firewall: Firewall::default(),
            classics: Listing::default(),
            networks: Listing::default(),
            target_groups: Listing::default(),
            subnets: Listing::default(),
            terrain: Listing::default(),
            denials: Mutex::default(),
        }
    }

    pub async fn classics(&self, ticket: &Ticket, since: Instant) -> Listed<Classics> {
        let read = self.api.classics(ticket, None);
        self.classics.get(since, Box::pin(read)).await
    }

    pub async fn networks(&self, ticket: &Ticket, since: Instant) -> Listed<Networks> {
        let read = self.api.networks(ticket, None);
        self.networks.get(since, Box::pin(read)).await
    }

    pub async fn target_groups(&self, ticket: &Ticket, since: Instant) -> Listed<Vec<Attached>> {
        let read = self.api.target_groups(ticket);
        self.target_groups.get(since, Box::pin(read)).await
    }

    pub async fn subnets(&self, ticket: &Ticket, since: Instant) -> Listed<Vec<Subnet>> {
        let read = self.api.subnets(ticket);
        self.subnets.get(since, Box::pin(read)).await
    }

    pub async fn terrain(&self, ticket: &Ticket, since: Instant) -> Listed<Terrain> {
        let read = self.api.terrain(ticket);
        self.terrain.get(since, Box::pin(read)).await
    }

    /// For an action that upstream's IAM policy lacks. `None` if it is denied, or was lately.
    pub async fn if_allowed<T>(
        &self,
        action: Action,
        call: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<Option<T>, CloudError> {
        let is_denied = {
            let mut denials = self.denials.lock();
            denials.retain(|(_, at)| at.elapsed() < DENIAL_HOLDS);
            denials.iter().any(|(name, _)| *name == action.name)
        };
        if is_denied {
            return Ok(None);
        }
        match call.await {
            Err(error) if error.kind == ErrorKind::Denied && error.code.starts_with("Access") => {
                self.denials.lock().push((action.name, Instant::now()));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
