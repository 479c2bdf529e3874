//! Runs kube's watcher on the Services. Like that of the Nodes, it lists again after any break. It
//! also does whenever the Nodes are listed, since only their watch notices a restored database.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use bulkhead_decisions::model::VersionedService;
use bulkhead_service_kit::backoff::Backoff;
use futures::StreamExt;
use kube::{
    Api,
    runtime::watcher::{Event, watcher},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{debug, error};

use super::{
    api::{ApiError, ApiServer},
    arriving::{self, Arriving, PAGE_DEADLINE, SETTLED, SILENCE_LIMIT, api_error},
    nodes::Nodes,
    services::{ByUid, Services},
};

const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(10),
};

pub(crate) struct ServiceWatch {
    pub api: Arc<ApiServer>,
    pub nodes: Arc<Nodes>,
    pub services: Arc<Services>,
}

impl ServiceWatch {
    pub async fn run(self) {
        let mut failures = 0_u32;
        for listing in 0.. {
            let of_nodes = self.nodes.current.until(Option::is_some).await;
            let heard = Arc::new(Notify::new());
            let settle = async {
                self.services.current.until(Option::is_some).await;
                sleep(SETTLED).await;
                failures = 0;
                self.services.set_failure(None);
                pending().await
            };
            let ended = tokio::select! {
                biased;
                _ = self.nodes.current.until(|now| *now != of_nodes) => None,
                ended = self.notice_silence(&heard) => Some(ended),
                ended = self.follow(listing, heard.clone()) => Some(ended),
                never = settle => never,
            };
            self.services.current.set(None);
            if let Some(Err(error)) = ended {
                failures += 1;
                self.tell(&error, failures);
                sleep(RETRIES.after(failures)).await;
            }
        }
    }

    /// One broken connection is no failure.
    fn tell(&self, error: &ApiError, failures: u32) {
        debug!(%error, "the Service watch broke");
        if failures > 1 {
            self.services.set_failure(Some(error.to_string()));
            if failures.is_power_of_two() {
                error!(
                    cause = error.to_string(),
                    "cannot watch Services, so load balancers stay as they are; the controller \
                     needs list and watch on services"
                );
            }
        }
    }

    async fn follow(&self, listing: u64, heard: Arc<Notify>) -> Result<Infallible, ApiError> {
        let client = self.api.for_a_watcher(move || heard.notify_one());
        let api = Api::<Arriving<VersionedService>>::all(client);
        let (mut events, mut listed) = (pin!(watcher(api, arriving::config())), ByUid::new());
        while let Some(event) = events.next().await {
            match event.map_err(api_error)? {
                Event::Init => listed.clear(),
                Event::InitApply(Arriving(_, seen)) => {
                    listed.insert(seen.service.uid.clone(), self.services.trimmed(seen));
                }
                Event::InitDone => self.services.replace(std::mem::take(&mut listed), listing),
                Event::Apply(Arriving(_, seen)) => self.services.put(seen),
                Event::Delete(Arriving(_, seen)) => self.services.remove(&seen.service.uid),
            }
        }
        Err(ApiError::Unreachable("the watcher ended".into()))
    }

    async fn notice_silence(&self, heard: &Notify) -> Result<Infallible, ApiError> {
        loop {
            let limit = match self.services.is_current() {
                true => SILENCE_LIMIT,
                false => PAGE_DEADLINE,
            };
            let silent = |_| ApiError::Unreachable("the watch went silent".into());
            timeout(limit, heard.notified()).await.map_err(silent)?;
        }
    }
}
