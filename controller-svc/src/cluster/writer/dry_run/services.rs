//! Records what would happen to Services and their load balancers.

use bulkhead_decisions::model::{Impact, Service};
use bulkhead_proto::v1::{LoadBalancerChange, LoadBalancerState, SyncLoadBalancersResponse};

use super::{Details, Warning};
use crate::cluster::writer::{
    Writer,
    services::{address_change, finalizer_change},
};

/// How far a dry run saw with one Service.
#[derive(Clone)]
pub(crate) enum Look {
    Checked,
    /// It is none of this controller's business, for this reason.
    Left(&'static str),
    Unanswered(String),
}

impl Writer {
    pub fn report_look(&self, service: &Service, look: Look) {
        self.note(|record| drop(record.services.insert(service.uid.clone(), look)));
    }

    pub fn report_sync(&self, service: &Service, result: &SyncLoadBalancersResponse) {
        if !self.is_dry_run() {
            return;
        }
        let reason = "the load balancer differs from the Service, or from the Nodes";
        self.report_changes(service, &result.changes, reason);
        // One that is yet to be made has no address to compare.
        let is_made_anew = result.addresses.is_empty()
            && !result.changes.is_empty()
            && result.state() != LoadBalancerState::Failed;
        if is_made_anew && !service.addresses.is_empty() {
            let reason = "the provider finds no load balancer for it, and would make a new one";
            self.propose_for(
                service,
                Impact::FirstAddress,
                "change its address".into(),
                reason,
            );
        }
    }

    pub(in crate::cluster::writer) fn report_changes(
        &self,
        service: &Service,
        changes: &[LoadBalancerChange],
        reason: &str,
    ) {
        for change in changes {
            let (path, resource) = (service.path(), &change.resource);
            let impact = if change.destroys {
                Impact::Deletion
            } else {
                Impact::Change
            };
            let reason = format!("for Service {path}: {reason}");
            let details = Details::new(("load_balancer", resource), None, reason);
            self.propose(
                impact,
                &path,
                format!("{resource}: {}", change.detail),
                details,
            );
        }
    }

    pub(in crate::cluster::writer) fn report_service(&self, service: &Service, wanted: &Service) {
        if let Some(change) = finalizer_change(service, wanted) {
            let reason = "it keeps the Service for as long as its load balancer exists";
            self.propose_for(service, Impact::Change, change, reason);
        }
        if let Some(change) = address_change(service, wanted) {
            let impact = match service.addresses.is_empty() || wanted.addresses.is_empty() {
                true => Impact::Change,
                false => Impact::FirstAddress,
            };
            self.propose_for(service, impact, change, "to match its load balancer");
        }
    }

    pub(in crate::cluster::writer) fn report_service_warning(
        &self,
        service: &Service,
        reason: &'static str,
        message: &str,
    ) {
        self.note(|record| {
            record.warnings.insert(Warning {
                reason,
                controller: Some(self.controller),
                node: None,
                service: Some(service.path()),
                message: message.to_owned(),
            });
        });
    }

    fn propose_for(&self, service: &Service, impact: Impact, change: String, reason: &str) {
        let path = service.path();
        self.propose(
            impact,
            &path,
            change,
            Details::new(("service", &path), None, reason),
        );
    }
}
