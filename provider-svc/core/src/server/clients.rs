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

use super::{
    class::Class,
    memory::{Account, MIB},
    usage::{Slot, Usage},
};

/// Writers get one large connection for each so many bytes of the memory limit, and readers too.
const MEMORY_PER_LARGE_CONNECTION: usize = 9 * MIB;
/// How many clients are still reported after they have gone, and how many are reported at all.
const REPORTED: usize = 20;

pub(super) struct Client {
    pub principal: Arc<str>,
    pub class: Class,
    pub connections: Usage,
    pub watches: Usage,
    pub memory: Account,
    pub requests: AtomicI64,
    pub refused: AtomicI64,
    pub names: Mutex<Names>,
}

#[derive(Default)]
pub(super) struct Names {
    /// The latest `x-client-id`.
    pub latest: Arc<str>,
    /// Its label in metrics, fixed by its first call.
    pub label: Option<Arc<str>>,
}

pub(super) struct Clients {
    known: Mutex<Known>,
    memory: Usage,
    memory_limit: usize,
    /// Of readers, and of writers.
    large_connections: [Usage; 2],
}

#[derive(Default)]
struct Known {
    by_principal: HashMap<(Class, Arc<str>), Weak<Client>>,
    recent: VecDeque<Arc<Client>>,
    /// How many clients without a certificate there have been.
    unnamed: u64,
}

impl Clients {
    pub fn new(memory_limit: usize) -> Self {
        Self {
            known: Mutex::default(),
            memory: Usage::default(),
            memory_limit,
            large_connections: Default::default(),
        }
    }

    /// A principal for a client without a certificate.
    pub fn next_name(&self, class: Class) -> String {
        let mut known = self.known.lock();
        known.unnamed += 1;
        format!("{}#{}", class.label(), known.unnamed)
    }

    pub fn get(&self, class: Class, principal: Arc<str>) -> Arc<Client> {
        let mut known = self.known.lock();
        let key = (class, principal.clone());
        if let Some(client) = known.by_principal.get(&key).and_then(Weak::upgrade) {
            return client;
        }
        let client = Arc::new(Client {
            principal,
            class,
            connections: Usage::default(),
            watches: Usage::default(),
            memory: Account::new(class, self.memory.clone(), self.memory_limit),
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

    /// The right to a large connection, unless they are all taken or the client holds much already.
    pub fn take_large_connection(&self, client: &Client) -> Option<Slot> {
        if client.class == Class::Stranger || !client.memory.is_light() {
            return None;
        }
        let usage = &self.large_connections[usize::from(client.class.is_writer())];
        usage.take(1, self.memory_limit / MEMORY_PER_LARGE_CONNECTION)
    }

    pub fn busiest(&self) -> Vec<ClientStatus> {
        let status = |client: Arc<Client>| ClientStatus {
            principal: client.principal.to_string(),
            client_id: client.names.lock().latest.to_string(),
            access: client.class.access().into(),
            requests: client.requests.load(Relaxed),
            refused: client.refused.load(Relaxed),
        };
        let known = self.known.lock();
        let clients = known.by_principal.values().filter_map(Weak::upgrade);
        let mut busiest: Vec<_> = clients.map(status).collect();
        busiest.sort_by_key(|client| Reverse(client.requests));
        busiest.truncate(REPORTED);
        busiest
    }
}
