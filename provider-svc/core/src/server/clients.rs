//! What is kept about each client: a certificate's identity, or else one connection.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Weak,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use bulkhead_proto::v1::ClientStatus;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::peer::Class;

pub(super) const MAX_CONNECTIONS_PER_CLIENT: usize = 128;
pub(super) const MAX_WATCHES_PER_CLIENT: usize = 256;
/// How many clients are still reported after they have gone, and how many are reported at all.
const REPORTED: usize = 20;

pub(crate) struct Client {
    pub principal: Arc<str>,
    pub class: Class,
    pub connections: Arc<Semaphore>,
    pub watches: Arc<Semaphore>,
    pub requests: AtomicI64,
    pub refused: AtomicI64,
    pub names: Mutex<Names>,
}

#[derive(Default)]
pub(crate) struct Names {
    /// The latest `x-client-id`.
    pub latest: Arc<str>,
    /// Its label in metrics, fixed by its first call.
    pub label: Option<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Clients(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_principal: HashMap<(Class, Arc<str>), Weak<Client>>,
    recent: VecDeque<Arc<Client>>,
}

impl Clients {
    pub fn get(&self, class: Class, principal: Arc<str>) -> Arc<Client> {
        let mut known = self.0.lock();
        let key = (class, principal.clone());
        if let Some(client) = known.by_principal.get(&key).and_then(Weak::upgrade) {
            return client;
        }
        let client = Arc::new(Client {
            principal,
            class,
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_CLIENT)),
            watches: Arc::new(Semaphore::new(MAX_WATCHES_PER_CLIENT)),
            requests: AtomicI64::new(0),
            refused: AtomicI64::new(0),
            names: Mutex::default(),
        });
        known.recent.push_front(client.clone());
        known.recent.truncate(REPORTED);
        known
            .by_principal
            .retain(|_, client| client.strong_count() > 0);
        known.by_principal.insert(key, Arc::downgrade(&client));
        client
    }

    pub fn busiest(&self) -> Vec<ClientStatus> {
        let status = |client: Arc<Client>| ClientStatus {
            principal: client.principal.to_string(),
            client_id: client.names.lock().latest.to_string(),
            access: client.class.access().into(),
            requests: client.requests.load(Relaxed),
            refused: client.refused.load(Relaxed),
        };
        let known = self.0.lock();
        let clients = known.by_principal.values().filter_map(Weak::upgrade);
        let mut busiest: Vec<_> = clients.map(status).collect();
        busiest.sort_by_key(|client| Reverse(client.requests));
        busiest.truncate(REPORTED);
        busiest
    }
}
