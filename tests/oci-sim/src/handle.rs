//! Starts the simulator, and lets a test change the tenancy behind the API's back.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bulkhead_ec2_sim::Server;
use parking_lot::Mutex;

use crate::auth::{KEYS, Keys};
use crate::{
    COMPARTMENT, Instance, REGION, ROUTE_TABLE, Request, TENANCY, Tenancy, USER, VCN, api,
};

#[derive(Clone)]
struct Shared {
    tenancy: Arc<Mutex<Tenancy>>,
    keys: &'static Keys,
}

/// Every service answers at one URL. It stops when the last clone goes.
#[derive(Clone)]
pub struct Oci {
    shared: Shared,
    server: Arc<Server>,
}

impl Oci {
    pub fn start() -> Result<Self> {
        let shared = Shared {
            tenancy: Arc::new(Mutex::new(Tenancy::new())),
            keys: KEYS.as_ref()?,
        };
        let server = Server::start(Router::new().fallback(serve).with_state(shared.clone()))?;
        Ok(Self {
            shared,
            server: Arc::new(server),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// The value for `OCI_METADATA_BASE_URL`.
    pub fn metadata_url(&self) -> String {
        format!("{}/opc/v2", self.url())
    }

    /// The user's API key, as PKCS#8 in PEM.
    pub fn user_key(&self) -> String {
        self.shared.keys.user.serialize_pem()
    }

    pub fn fingerprint(&self) -> String {
        self.shared.keys.fingerprint()
    }

    pub fn cloud_config(&self) -> String {
        self.cloud_config_with_key(&self.user_key())
    }

    /// `auth` comes last, so that a test can add keys to it or after it.
    pub fn cloud_config_with_key(&self, pem: &str) -> String {
        let (fingerprint, key) = (self.fingerprint(), pem.trim().replace('\n', "\n    "));
        format!(
            "compartment: {COMPARTMENT}\nvcn: {VCN}\nrouteTables: [{ROUTE_TABLE}]\n\
             auth:\n  region: {REGION}\n  tenancy: {TENANCY}\n  user: {USER}\n  \
             fingerprint: {fingerprint}\n  key: |\n    {key}\n"
        )
    }

    /// `act` must not call the simulator.
    pub fn with<T>(&self, act: impl FnOnce(&mut Tenancy) -> T) -> T {
        act(&mut self.shared.tenancy.lock())
    }

    /// A running instance of the cluster. The first has the host label `node1`, and so on.
    pub fn launch(&self) -> Instance {
        self.launch_with(|_| {})
    }

    pub fn launch_many(&self, count: usize) -> Vec<Instance> {
        (0..count).map(|_| self.launch()).collect()
    }

    pub fn launch_with(&self, edit: impl FnOnce(&mut Instance)) -> Instance {
        self.with(|tenancy| {
            tenancy.launched += 1;
            let mut instance = Instance::numbered(tenancy.launched);
            edit(&mut instance);
            tenancy
                .instances
                .insert(instance.id.clone(), instance.clone());
            instance
        })
    }

    /// Panics if there is no such instance.
    #[track_caller]
    pub fn update<T>(&self, id: &str, edit: impl FnOnce(&mut Instance) -> T) -> T {
        let edited = self.with(|tenancy| tenancy.instances.get_mut(id).map(edit));
        edited.unwrap_or_else(|| panic!("the simulator has no instance {id}"))
    }

    /// Takes an OCID or an operation out of the policy.
    pub fn hide(&self, name: &str) {
        self.with(|tenancy| tenancy.hidden.insert(name.into()));
    }

    /// The target of each rule in [`ROUTE_TABLE`], by destination.
    pub fn routes(&self) -> BTreeMap<String, String> {
        self.with(|tenancy| tenancy.route_tables[ROUTE_TABLE].targets())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.with(|tenancy| tenancy.requests.clone())
    }

    pub fn calls(&self, operation: &str) -> usize {
        self.calls_by_operation()
            .get(operation)
            .copied()
            .unwrap_or(0)
    }

    pub fn calls_by_operation(&self) -> BTreeMap<&'static str, usize> {
        let mut calls = BTreeMap::new();
        for request in &self.shared.tenancy.lock().requests {
            *calls.entry(request.operation).or_default() += 1;
        }
        calls
    }

    /// How many requests ended with this status.
    pub fn answered(&self, status: u16) -> usize {
        self.with(|tenancy| {
            tenancy
                .requests
                .iter()
                .filter(|it| it.status == status)
                .count()
        })
    }
}

fn latency(tenancy: &Tenancy, request: &Request) -> Duration {
    let limit = request.param("limit").and_then(|limit| limit.parse().ok());
    let is_slow = request.operation == "ListInstances" && limit > Some(tenancy.prompt_page_size);
    match is_slow {
        true => Duration::from_secs(30),
        false => tenancy.latency,
    }
}

async fn serve(State(shared): State<Shared>, parts: Parts, body: Bytes) -> Response {
    let mut request = Request::new(&parts, &body);
    let (response, serial, latency) = {
        let tenancy = &mut *shared.tenancy.lock();
        tenancy.finish_terminations();
        let response = api::serve(tenancy, shared.keys, &request).into_response();
        request.status = response.status().as_u16();
        let latency = latency(tenancy, &request);
        tenancy.requests.push(request);
        (response, tenancy.requests.len(), latency)
    };
    tokio::time::sleep(latency).await;
    ([("opc-request-id", format!("{serial:032X}"))], response).into_response()
}
