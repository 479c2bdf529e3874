//! Reads of other kinds than Node. It hands out no client, so nothing can be written through it.

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use bulkhead_service_kit::backoff::Backoff;
use futures::TryStreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource, ResourceExt,
    api::ListParams,
    runtime::{
        reflector::{self, Store, reflector},
        watcher::{self, Event, watcher},
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    api::{ApiServer, within},
    trimmed::{Trimmed, map_event},
};

const READ_DEADLINE: Duration = Duration::from_secs(30);
/// Short, so that a connection that has gone silent is soon replaced.
const WATCH_SECONDS: u32 = 60;
/// kube's watcher has no deadline for a listing. It opens each watch anew well within this.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(30),
};

pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Kind for K {}

pub(crate) struct Reader(Arc<ApiServer>);

/// Why a watch cannot say what exists. Neither means that nothing does.
#[derive(Clone, Debug)]
pub(crate) enum Unknown {
    Listing,
    Failed(String),
}

type Contents<T> = Mutex<Result<Store<Trimmed<T>>, Unknown>>;

/// Objects, each trimmed to a `T` as it arrives. The watch ends when this is dropped.
pub(crate) struct Watch<T: 'static> {
    contents: Arc<Contents<T>>,
    _task: AbortOnDropHandle<()>,
}

impl Reader {
    pub fn new(api: Arc<ApiServer>) -> Self {
        Self(api)
    }

    pub async fn list<K: Kind>(&self, fields: &str) -> anyhow::Result<Vec<K>> {
        let api = Api::all(self.0.client());
        let params = ListParams::default().fields(fields);
        Ok(within(READ_DEADLINE, api.list(&params)).await?.items)
    }

    pub async fn get<K>(&self, namespace: &str, name: &str) -> anyhow::Result<Option<K>>
    where
        K: Kind<Scope = NamespaceResourceScope>,
    {
        let api = Api::namespaced(self.0.client(), namespace);
        Ok(within(READ_DEADLINE, api.get_opt(name)).await?)
    }

    /// `changed` gets the object that changed, or `None` if any may have.
    pub fn watch<K: Kind, T>(
        &self,
        fields: &str,
        changed: impl Fn(Option<&T>) + Send + Sync + 'static,
    ) -> Watch<T>
    where
        T: From<K> + Clone + Send + Sync + 'static,
    {
        let contents = Arc::new(Mutex::new(Err(Unknown::Listing)));
        let config = watcher::Config::default()
            .fields(fields)
            .timeout(WATCH_SECONDS);
        let (api, shared) = (self.0.clone(), contents.clone());
        let task = tokio::spawn(async move {
            let mut failures = 0;
            loop {
                let (began, heard) = (Instant::now(), Arc::new(Notify::new()));
                let hear = heard.clone();
                let objects = Api::<K>::all(api.for_a_watcher(move || hear.notify_one()));
                let ended = tokio::select! {
                    biased;
                    ended = follow(objects, config.clone(), &shared, &changed) => {
                        ended.err().map(|error| error.to_string())
                    }
                    () = fall_silent(&heard) => Some(format!("no answer within {LONGEST_SILENCE:?}")),
                };
                // A watch that worked for a while has merely expired or lost its server.
                let has_worked = began.elapsed() > RETRIES.longest && shared.lock().is_ok();
                failures = if has_worked { 1 } else { failures + 1 };
                let failure = ended.filter(|_| !has_worked);
                *shared.lock() = Err(failure.map_or(Unknown::Listing, Unknown::Failed));
                changed(None);
                sleep(RETRIES.after(failures)).await;
            }
        });
        Watch {
            contents,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

impl<T: Clone> Watch<T> {
    /// In order of UID.
    pub fn matching(&self, wanted: impl Fn(&T) -> bool) -> Result<Vec<T>, Unknown> {
        let store = self.contents.lock().clone()?;
        let mut objects = store.state_filter(|one| wanted(&one.value));
        objects.sort_by_key(|one| one.key.clone());
        Ok(objects.iter().map(|one| one.value.clone()).collect())
    }
}

async fn fall_silent(heard: &Notify) {
    while timeout(LONGEST_SILENCE, heard.notified()).await.is_ok() {}
}

async fn follow<K: Kind, T: From<K> + Clone + 'static>(
    api: Api<K>,
    config: watcher::Config,
    contents: &Contents<T>,
    changed: &impl Fn(Option<&T>),
) -> Result<(), watcher::Error> {
    let trim = |object: K| Trimmed {
        key: object.uid().unwrap_or_default().into(),
        value: T::from(object),
    };
    let (store, writer) = reflector::store();
    let events = watcher(api, config).map_ok(|event| map_event(event, trim));
    let mut events = pin!(reflector(writer, events));
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Init | Event::InitApply(_) => {}
            Event::InitDone => {
                *contents.lock() = Ok(store.clone());
                changed(None);
            }
            Event::Apply(object) | Event::Delete(object) => changed(Some(&object.value)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        future::pending,
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use http::{Request, Response};
    use k8s_openapi::api::core::v1::Pod;
    use kube::{Client, client::Body};

    use super::*;
    use crate::cluster::{Connector, Retries};

    #[tokio::test(start_paused = true)]
    async fn a_listing_that_gets_no_answer_is_begun_again() {
        // It answers every listing but the first, and no watch.
        let listings = Arc::new(AtomicUsize::new(0));
        let counted = listings.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let is_watch = request.uri().to_string().contains("watch=true");
            let hangs = is_watch || counted.fetch_add(1, Relaxed) == 0;
            async move {
                if hangs {
                    pending::<()>().await;
                }
                let list = br#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
                Ok::<_, Infallible>(Response::new(Body::from(list.to_vec())))
            }
        });
        let connector = Connector::new(move |_| Ok(Client::new(server.clone(), "default")));
        let api = ApiServer::new(&connector, Retries::Off).unwrap();
        let watch = Reader::new(Arc::new(api)).watch::<Pod, Pod>("", |_| ());

        sleep(LONGEST_SILENCE / 2).await;
        assert!(watch.matching(|_| true).is_err());
        sleep(LONGEST_SILENCE).await;
        assert!(watch.matching(|_| true).unwrap().is_empty());
        assert_eq!(listings.load(Relaxed), 2);
        // kube opens a silent watch again by itself, which needs no listing.
        sleep(LONGEST_SILENCE * 3).await;
        assert_eq!(listings.load(Relaxed), 2);
    }
}
