//! Which Services the dry run could check, and why not the others.

use std::collections::BTreeMap;

use bulkhead_decisions::controllers::service::{Want, want};
use serde::Serialize;

use super::problem::Problem;
use crate::cluster::{Look, Record, Services};

/// Of the Services of type LoadBalancer, and those that still have the finalizer.
#[derive(Clone, Default, Serialize)]
pub(super) struct ServiceCoverage {
    pub total: usize,
    pub checked: usize,
    pub unchecked_because: Vec<ServiceGroup>,
    /// Why the Services could not be listed.
    #[serde(skip)]
    unlisted: Option<String>,
    /// Each Service for which the provider had no answer, and why.
    #[serde(skip)]
    unanswered: Vec<(String, String)>,
}

#[derive(Clone, Serialize)]
pub(super) struct ServiceGroup {
    pub reason: String,
    pub count: usize,
    pub services: Vec<String>,
}

impl ServiceCoverage {
    pub fn of(services: &Services, record: &Record) -> Self {
        let mut all = services.balanced();
        all.sort_by_key(|service| service.path());
        let mut coverage = Self {
            total: all.len(),
            unlisted: services.failure(),
            ..Self::default()
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for service in all {
            let look = match (want(&service), record.services.get(&service.uid)) {
                (_, Some(look)) => look.clone(),
                (Want::OtherClass, _) => Look::Left("it has a loadBalancerClass"),
                (Want::Nothing, _) => Look::Left("it is being deleted"),
                _ => Look::Unanswered("no result came".into()),
            };
            let reason = match look {
                Look::Checked => {
                    coverage.checked += 1;
                    continue;
                }
                Look::Left(why) => why.to_owned(),
                Look::Unanswered(cause) => {
                    coverage.unanswered.push((service.path(), cause.clone()));
                    cause
                }
            };
            groups.entry(reason).or_default().push(service.path());
        }
        let group = |(reason, services): (_, Vec<_>)| ServiceGroup {
            reason,
            count: services.len(),
            services,
        };
        coverage.unchecked_because = groups.into_iter().map(group).collect();
        coverage
    }

    pub fn problem(&self) -> Option<Problem> {
        if let Some(cause) = &self.unlisted {
            let message = format!("The Services cannot be listed: {cause}");
            let fix = "Let the controller list and watch services in every namespace";
            return Some(Problem::new("duty_blocked", "RBAC", message, fix).blocking("service"));
        }
        let ((path, cause), count) = (self.unanswered.first()?, self.unanswered.len());
        let message = format!("There is no answer for {count} Service(s). For {path}: {cause}");
        Some(Problem::unanswered(message))
    }
}
