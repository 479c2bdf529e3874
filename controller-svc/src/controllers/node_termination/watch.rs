//! A watch that lives only as long as some drain needs it.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

/// Short, so that a connection that has gone silent is soon replaced.
const WATCH_SECONDS: u32 = 60;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Why a watch cannot say what exists. Neither means that nothing does.
#[derive(Clone, Debug)]
pub(super) enum Unknown {
    Listing,
    Failed(String),
}

type View<T> = Result<BTreeMap<String, T>, Unknown>;

pub(super) struct Watch<T> {
    view: Arc<Mutex<View<T>>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Clone + PartialEq + Send + 'static> Watch<T> {
    /// `changed` gets the object that changed, or `None` if any may have.
    pub fn start<K>(
        api: Api<K>,
        fields: &str,
        changed: impl Fn(Option<&T>) + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
        T: From<K>,
    {
        let view = Arc::new(Mutex::new(Err(Unknown::Listing)));
        let config = watcher::Config::default()
            .fields(fields)
            .timeout(WATCH_SECONDS);
        let shared = view.clone();
        let task = tokio::spawn(async move {
            let mut delay = FIRST_RETRY;
            loop {
                let began = tokio::time::Instant::now();
                let ended = follow(api.clone(), config.clone(), &shared, &changed).await;
                // A watch that worked for a while has merely expired or lost its server.
                if began.elapsed() > LONGEST_RETRY && shared.lock().is_ok() {
                    delay = FIRST_RETRY;
                    *shared.lock() = Err(Unknown::Listing);
                } else if let Err(error) = ended {
                    *shared.lock() = Err(Unknown::Failed(error.to_string()));
                    changed(None);
                }
                tokio::time::sleep(delay).await;
                delay = (delay * 2).min(LONGEST_RETRY);
            }
        });
        Self {
            view,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn matching(&self, wanted: impl Fn(&T) -> bool) -> Result<Vec<T>, Unknown> {
        match &*self.view.lock() {
            Ok(objects) => Ok(objects
                .values()
                .filter(|one| wanted(one))
                .cloned()
                .collect()),
            Err(unknown) => Err(unknown.clone()),
        }
    }
}

async fn follow<K, T>(
    api: Api<K>,
    config: watcher::Config,
    view: &Mutex<View<T>>,
    changed: &impl Fn(Option<&T>),
) -> Result<(), watcher::Error>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: From<K> + Clone + PartialEq,
{
    let mut events = pin!(watcher(api, config));
    let mut listed = BTreeMap::new();
    let trim = |object: K| (object.uid().unwrap_or_default(), T::from(object));
    while let Some(event) = events.try_next().await? {
        let (uid, object, exists) = match event {
            Event::Init => {
                listed.clear();
                continue;
            }
            Event::InitApply(object) => {
                listed.extend([trim(object)]);
                continue;
            }
            Event::InitDone => {
                *view.lock() = Ok(std::mem::take(&mut listed));
                changed(None);
                continue;
            }
            Event::Apply(object) => {
                let (uid, object) = trim(object);
                (uid, object, true)
            }
            Event::Delete(object) => {
                let (uid, object) = trim(object);
                (uid, object, false)
            }
        };
        let is_news = view.lock().as_mut().is_ok_and(|objects| {
            if exists {
                objects.insert(uid, object.clone()).as_ref() != Some(&object)
            } else {
                objects.remove(&uid).is_some()
            }
        });
        if is_news {
            changed(Some(&object));
        }
    }
    Ok(())
}
