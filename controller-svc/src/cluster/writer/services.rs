//! Writes to Services. Each succeeds only if the Service is still as the controller saw it.

use std::sync::Arc;

use bulkhead_decisions::{
    controllers::service::words::WRITE_REFUSED,
    model::{FIELD_MANAGER, LOAD_BALANCER_FINALIZER, Service},
};
use bulkhead_proto::v1::LoadBalancerAddress;
use http::Method;
use serde_json::{Map, Value, json};

use super::{WriteError, Writer, patch::MERGE, request::Write, rules::Act};

const KIND: &str = "service_patch";

impl Writer {
    /// Writes the finalizers and addresses of `wanted`, and returns the Service as it is then.
    pub async fn update_service(
        &self,
        service: &Service,
        wanted: &Service,
    ) -> Result<Arc<Service>, WriteError> {
        let changes = differences(service, wanted);
        if changes.is_empty() || self.is_dry_run() {
            self.report_service(service, wanted);
            return Ok(Arc::new(wanted.clone()));
        }
        let patched = self.patch_service(service, wanted, &changes).await;
        patched.inspect_err(|error| {
            if error.reason().is_some() {
                let message = format!(
                    "Cannot change the Service: {error}. Check that the controller may patch \
                     services/status, and any admission policy or webhook or other controller"
                );
                self.warn_service(service, WRITE_REFUSED, message);
            }
        })
    }

    async fn patch_service(
        &self,
        service: &Service,
        wanted: &Service,
        changes: &[String],
    ) -> Result<Arc<Service>, WriteError> {
        let services = self.path.services.as_ref().ok_or(WriteError::Outdated)?;
        let series = (service.uid.to_string(), self.controller, KIND);
        self.path.repeats.admit(&series, changes)?;
        let (namespace, name) = (&service.namespace, &service.name);
        let write = Write {
            kind: KIND,
            act: Act::ServeServices,
            uid: &service.uid,
            method: Method::PATCH,
            // Finalizers can be written here too, so the right to edit specs is not needed.
            path: format!(
                "/api/v1/namespaces/{namespace}/services/{name}/status?fieldManager={FIELD_MANAGER}"
            ),
            content_type: MERGE,
        };
        let answer = self.send(&write, || match services.get_versioned(&service.uid) {
            Some((latest, version)) if *latest == *service => Ok(patch(service, wanted, version)),
            Some(_) => Err(WriteError::Conflict),
            None => Err(WriteError::Gone),
        });
        let seen = serde_json::from_slice(&answer.await?);
        let seen = seen.map_err(|error| WriteError::Unreachable(format!("bad answer: {error}")))?;
        let patched = services.refresh(seen, self.service_listing);
        // The answer to the removal of a deleted Service's last finalizer may show it as it was.
        let left = match service.deleted {
            true => Vec::new(),
            false => differences(&patched, wanted),
        };
        let result = self.path.repeats.record(series, changes, left.last());
        self.count(KIND, &result);
        result.map(|()| patched)
    }
}

fn differences(service: &Service, wanted: &Service) -> Vec<String> {
    (finalizer_change(service, wanted).into_iter())
        .chain(address_change(service, wanted))
        .collect()
}

pub(super) fn finalizer_change(service: &Service, wanted: &Service) -> Option<String> {
    let verb = if wanted.has_finalizer() {
        "add"
    } else {
        "remove"
    };
    (service.has_finalizer() != wanted.has_finalizer())
        .then(|| format!("{verb} finalizer {LOAD_BALANCER_FINALIZER}"))
}

pub(super) fn address_change(service: &Service, wanted: &Service) -> Option<String> {
    let list = |service: &Service| {
        let parts = service
            .addresses
            .iter()
            .flat_map(|it| [&*it.hostname, &it.ip]);
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join(", ")
    };
    (!service.shows(&wanted.addresses)).then(|| {
        format!(
            "set addresses to [{}], from [{}]",
            list(wanted),
            list(service)
        )
    })
}

fn patch(service: &Service, wanted: &Service, version: u64) -> Value {
    let metadata = json!({"uid": &*service.uid, "resourceVersion": version.to_string()});
    let mut body = json!({ "metadata": metadata });
    if wanted.finalizers != service.finalizers {
        body["metadata"]["finalizers"] = json!(wanted.finalizers);
    }
    if !service.shows(&wanted.addresses) {
        body["status"]["loadBalancer"]["ingress"] = wanted.addresses.iter().map(ingress).collect();
    }
    body
}

fn ingress(address: &LoadBalancerAddress) -> Value {
    let fields = [
        ("hostname", &address.hostname),
        ("ip", &address.ip),
        ("ipMode", &address.ip_mode),
    ];
    let set = fields.into_iter().filter(|(_, value)| !value.is_empty());
    Map::from_iter(set.map(|(name, value)| (name.to_owned(), json!(value)))).into()
}
