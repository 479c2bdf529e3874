//! `service`: which Services have a load balancer, and what the provider is told of them.

mod backends;
pub mod words;

use std::time::Duration;

use bulkhead_proto::v1::{
    BackendRole, Capability, GetIdentityResponse, LoadBalancerPlan, LoadBalancerSpec,
};

pub use self::backends::{
    backend, bears_on_backends, exclusion, role, room_for_labels, sync_request,
};
use self::words::SOURCE_RANGES;
use crate::{
    facts::{Explanation, Facts, Observed, Policy},
    model::{LOAD_BALANCER_FINALIZER, Service},
    values::period,
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The service controller")]
pub struct LoadBalancers {
    /// What some parts of a load balancer are named after; keep the value that upstream had
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub cluster_name: String,

    /// How often each load balancer is checked for changes made by hand
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = period)]
    pub service_check_period: Duration,
}

/// What a Service asks of this controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// Unless the provider's plan says that it is another controller's; see [`takes`].
    LoadBalancer,
    /// Remove what was made for it, and then the finalizer.
    CleanUp,
    OtherClass,
    /// Its load balancer, if it has one, stays as it is.
    Unreadable,
    Nothing,
}

pub fn want(service: &Service) -> Want {
    match (service.has_finalizer(), service.is_load_balancer) {
        (true, _) if service.deleted => Want::CleanUp,
        _ if service.deleted => Want::Nothing,
        _ if service.unreadable => Want::Unreadable,
        (_, true) if service.class.is_some() => Want::OtherClass,
        (_, true) => Want::LoadBalancer,
        (true, false) => Want::CleanUp,
        (false, false) => Want::Nothing,
    }
}

/// Whether to sync it. One that is marked for another controller, and has the finalizer, may have
/// been the provider's before.
pub fn takes(service: &Service, plan: &LoadBalancerPlan) -> bool {
    plan.served || service.has_finalizer()
}

/// The Service with the finalizer.
pub fn held(service: &Service) -> Service {
    let mut wanted = service.clone();
    if !service.has_finalizer() {
        wanted.finalizers.push(LOAD_BALANCER_FINALIZER.to_owned());
    }
    wanted
}

/// The Service once its load balancer is gone. The status of one with a class is not ours.
pub fn released(service: &Service) -> Service {
    let mut wanted = service.clone();
    (wanted.finalizers).retain(|name| name != LOAD_BALANCER_FINALIZER);
    if service.class.is_none() {
        wanted.addresses.clear();
    }
    wanted
}

/// Drops the annotations that bear on no load balancer, such as kubectl's copy of the object.
pub fn trim(service: &mut Service, identity: &GetIdentityResponse) {
    let kept = service.annotations.iter();
    let kept = kept.filter(|(key, _)| *key == SOURCE_RANGES || is_the_clouds(key, identity));
    service.annotations = kept.collect();
}

fn is_the_clouds(annotation: &str, identity: &GetIdentityResponse) -> bool {
    let mut prefixes = identity.load_balancer_annotation_prefixes.iter();
    prefixes.any(|prefix| annotation.starts_with(prefix))
}

/// The field wins over the annotation. An entry that is empty is passed on, to be refused:
/// dropping it could open the load balancer to everyone.
fn source_ranges(service: &Service) -> Vec<String> {
    let trimmed = |range: &str| range.trim().to_owned();
    let annotated = service.annotations.get(SOURCE_RANGES);
    match annotated.filter(|text| service.source_ranges.is_empty() && !text.trim().is_empty()) {
        Some(text) => text.split(',').map(trimmed).collect(),
        None => service.source_ranges.iter().map(|it| trimmed(it)).collect(),
    }
}

impl LoadBalancers {
    pub fn spec(&self, service: &Service, identity: &GetIdentityResponse) -> LoadBalancerSpec {
        let annotations = service.annotations.iter();
        let annotations = annotations.filter(|(key, _)| is_the_clouds(key, identity));
        LoadBalancerSpec {
            ports: service.ports.clone(),
            source_ranges: source_ranges(service),
            local_traffic: service.local_traffic,
            health_check_node_port: service.health_check_node_port,
            ip_families: service.ip_families.clone(),
            ip_family_policy: service.ip_family_policy.clone(),
            requested_ip: service.requested_ip.clone(),
            session_affinity: service.session_affinity.clone(),
            annotations: (annotations.map(|(key, value)| (key.into(), value.into()))).collect(),
            ..self.bare_spec(service)
        }
    }

    /// Only what names the Service, which is enough for a deletion.
    pub fn bare_spec(&self, service: &Service) -> LoadBalancerSpec {
        LoadBalancerSpec {
            uid: service.uid.to_string(),
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            cluster_name: self.cluster_name.clone(),
            ..LoadBalancerSpec::default()
        }
    }
}

impl Policy for LoadBalancers {
    fn name(&self) -> &'static str {
        "service"
    }

    fn needs(&self) -> Option<Capability> {
        Some(Capability::LoadBalancers)
    }

    fn explain(&self, facts: &Facts, _: &Observed) -> Explanation {
        match (role(facts.node), exclusion(facts.node)) {
            (BackendRole::Serving, _) => Explanation::default(),
            (BackendRole::Excluded, Some(why)) => {
                Explanation::note(format!("it is a backend of no load balancer, since {why}"))
            }
            _ => Explanation::note("it is neither added to load balancers nor removed from them"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::Flags;

    #[test]
    fn type_class_deletion_and_finalizer_decide() {
        let wanted = |has_finalizer: bool, edit: fn(&mut Service)| {
            let mut service = Service::named("web");
            edit(&mut service);
            want(&if has_finalizer {
                held(&service)
            } else {
                service
            })
        };
        use Want::*;
        let cases: [(fn(&mut Service), _, _); 7] = [
            (|_| (), LoadBalancer, LoadBalancer),
            (|it| it.deleted = true, Nothing, CleanUp),
            (|it| it.is_load_balancer = false, Nothing, CleanUp),
            (|it| it.class = Some("x".into()), OtherClass, OtherClass),
            (
                |it| (it.class, it.deleted) = (Some("x".into()), true),
                Nothing,
                CleanUp,
            ),
            // An unreadable spec has no type, which must not read as a change of type.
            (
                |it| (it.unreadable, it.is_load_balancer) = (true, false),
                Unreadable,
                Unreadable,
            ),
            (
                |it| (it.unreadable, it.deleted) = (true, true),
                Nothing,
                CleanUp,
            ),
        ];
        for (edit, without, with) in cases {
            assert_eq!((wanted(false, edit), wanted(true, edit)), (without, with));
        }
    }

    #[test]
    fn a_spec_has_the_clouds_annotations_and_the_ranges_of_the_field_or_else_the_annotation() {
        let policy = Flags::of("--cluster-name=prod").unwrap().service;
        let identity = GetIdentityResponse {
            load_balancer_annotation_prefixes: vec!["cloud/".into()],
            ..GetIdentityResponse::default()
        };
        for (field, annotation, ranges) in [
            (&[][..], " a, b ", &["a", "b"][..]),
            (&[" c "], "a", &["c"]),
            (&[], " ", &[]),
            (&[], ",", &["", ""]),
        ] {
            let mut service = Service::named("web");
            service.source_ranges = field.iter().map(|it| it.to_string()).collect();
            let annotations = [
                (SOURCE_RANGES, annotation),
                ("cloud/x", "1"),
                ("other", "2"),
            ];
            service.annotations = annotations.into_iter().collect();
            let spec = policy.spec(&service, &identity);
            assert_eq!(spec.source_ranges, ranges);
            assert_eq!(Vec::from_iter(spec.annotations.keys()), ["cloud/x"]);
            assert_eq!(spec.cluster_name, "prod");
            trim(&mut service, &identity);
            assert_eq!(service.annotations.iter().count(), 2);
            assert_eq!(policy.spec(&service, &identity), spec);
        }
    }
}
