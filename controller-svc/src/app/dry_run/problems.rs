//! Finds what makes a report worthless: a wrong setting, a duty that cannot work, a missing answer.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_decisions::{
    controllers::route::is_inside,
    model::{Class, Foreign},
};
use bulkhead_proto::NotOurs;
use ipnet::IpNet;

use super::{
    permissions,
    problem::Problem,
    survey::{Sight, State, Survey},
};

/// A cause comes before what may follow from it.
pub(super) fn find(survey: &Survey) -> Vec<Problem> {
    let settings = [no_node_ours, no_instance, cluster_id, network, cluster_cidr];
    let mut problems = Vec::from_iter(settings.iter().filter_map(|check| check(survey)));
    problems.extend(blocked_duties(survey));
    problems.extend(permissions::problems(survey));
    problems.extend(survey.services.as_ref().and_then(|it| it.problem()));
    problems.extend(unanswered(survey));
    problems
}

/// A joining Node may yet be ours, unless its instance is known to be missing.
fn no_node_ours(survey: &Survey) -> Option<Problem> {
    let (identity, total) = (&survey.cloud.identity, survey.nodes.len());
    let mut causes = BTreeMap::<_, usize>::new();
    for (node, sight) in &survey.nodes {
        let cause = match (&node.class, sight) {
            (Class::Ours, _)
            | (Class::Joining, Sight::Found(_) | Sight::Named | Sight::Unanswered(_)) => {
                return None;
            }
            (Class::Foreign(why), _) => {
                let (setting, fix) = fix_for_foreign(why);
                (why.to_string(), setting, fix)
            }
            (Class::Joining, _) => (
                "no instance is found by its name".to_owned(),
                "region",
                "Check the provider's region, account, --cluster-id and --vpc-id".to_owned(),
            ),
            (Class::Unclaimed, _) => (
                "it has neither a providerID nor the uninitialized taint".to_owned(),
                "kubelet --cloud-provider",
                "Check that this is the right cluster, and that its kubelets run with \
                 --cloud-provider=external"
                    .to_owned(),
            ),
        };
        *causes.entry(cause).or_default() += 1;
    }
    let Some(((why, setting, fix), count)) = causes.into_iter().max_by_key(|(_, count)| *count)
    else {
        let (message, fix) = ("The cluster has no Node", "Check the kubeconfig's context");
        return Some(Problem::new(
            "no_node_ours",
            "--kubeconfig",
            message.into(),
            fix,
        ));
    };
    let (cloud, region) = (&identity.cloud, survey.cloud.regions());
    let message = format!(
        "No Node is ours, for a provider of {cloud} in {region}. For {count} of {total}, {why}"
    );
    Some(Problem::new("no_node_ours", setting, message, &fix))
}

fn fix_for_foreign(why: &Foreign) -> (&'static str, String) {
    let (setting, fix) = match why {
        Foreign::ProviderId(NotOurs::OtherRegion(region)) => {
            return ("region", format!("Set the provider's region to {region}"));
        }
        Foreign::ProviderId(_) => (
            "--cloud-provider",
            "Check the provider's --cloud-provider, and the kubelets' --provider-id",
        ),
        Foreign::OutsideSelector => ("--node-selector", "Correct or remove --node-selector"),
        _ => ("--kubeconfig", "Check that this is the right cluster"),
    };
    (setting, fix.to_owned())
}

fn no_instance(survey: &Survey) -> Option<Problem> {
    let mut sights = survey.nodes.iter().map(|(_, sight)| sight);
    let ours = survey.nodes.iter().filter(|(it, _)| it.is_ours()).count();
    (ours > 0 && sights.all(|sight| matches!(sight, Sight::Missing))).then(|| {
        let message = format!("The cloud shows the instance of none of our {ours} Node(s)");
        let fix = "Check that the provider's credentials are of the cluster's account";
        Problem::new("no_instance", "credentials", message, fix)
    })
}

/// Judged by the Nodes' own instances, since a wrong ID may be that of another cluster.
fn cluster_id(survey: &Survey) -> Option<Problem> {
    let identity = &survey.cloud.identity;
    let (id, tag) = (&identity.cluster_id, &identity.cluster_tag);
    let instances = Vec::from_iter(survey.live_instances().map(|(_, instance)| instance));
    if instances.is_empty() || instances.iter().any(|it| it.cluster_tagged) {
        return None;
    }
    let (message, fix) = if id.is_empty() {
        let needy = ["node-labels", "node-termination", "tagging"];
        let duty = needy.into_iter().find(|duty| survey.is_on(duty))?;
        (
            format!("The provider has no cluster ID, and {duty} works only on tagged instances"),
            "Give the provider --cluster-id, and tag the instances with it".to_owned(),
        )
    } else {
        let prefix = tag.strip_suffix(id.as_str()).unwrap_or(tag);
        let keys = instances.iter().flat_map(|it| it.tags.keys());
        let carried = BTreeSet::from_iter(keys.filter_map(|key| key.strip_prefix(prefix)));
        let fix = match carried.is_empty() {
            true => "Correct the provider's --cluster-id, or give the instances that tag".into(),
            false => format!(
                "Correct the provider's --cluster-id: they are tagged for {}",
                some_of(carried)
            ),
        };
        (
            format!("No Node's instance carries the cluster's tag, {tag}"),
            fix,
        )
    };
    Some(Problem::new("cluster_id", "--cluster-id", message, &fix))
}

fn network(survey: &Survey) -> Option<Problem> {
    let identity = &survey.cloud.identity;
    let mut further = identity.scopes.iter().skip(1);
    let first = identity.scopes.first().map_or("", |scope| &scope.name);
    network_of(survey, first, &identity.network_id)
        .or_else(|| further.find_map(|it| network_of(survey, &it.name, &it.network_id)))
}

fn network_of(survey: &Survey, scope: &str, wanted: &str) -> Option<Problem> {
    let instances = survey.live_instances().filter(|(_, it)| it.scope == scope);
    let networks = instances.map(|(_, it)| &*it.network_id);
    let networks = BTreeSet::from_iter(networks.filter(|id| !id.is_empty()));
    (!wanted.is_empty() && !networks.is_empty() && !networks.contains(wanted)).then(|| {
        let message = format!("No Node's instance is in the cluster's network, {wanted}");
        let setting = match scope {
            "" => "the provider's --vpc-id, or its cloud-config".to_owned(),
            name => format!("the VPC of the provider's scope {name}"),
        };
        let fix = format!("Correct {setting}: they are in {}", some_of(networks));
        Problem::new("network", "--vpc-id", message, &fix)
    })
}

/// Each range is judged by the pod CIDRs of its own IP family, if there are any.
fn cluster_cidr(survey: &Survey) -> Option<Problem> {
    let nodes = || survey.nodes.iter().filter(|(node, _)| !node.is_foreign());
    if !survey.makes_routes || nodes().next().is_none() {
        return None;
    }
    let cidrs =
        BTreeSet::from_iter(nodes().flat_map(|(it, _)| it.pod_cidrs.iter().map(|it| &**it)));
    if cidrs.is_empty() && survey.is_on("node-ipam") {
        return None;
    }
    let scope = &survey.routes.scope;
    let holds_any = |ranges: &[IpNet]| cidrs.iter().any(|cidr| is_inside(ranges, cidr));
    let has_family =
        |range: &IpNet| (cidrs.iter()).any(|cidr| cidr.contains(':') == range.addr().is_ipv6());
    let wrong = (scope.iter())
        .find(|range| has_family(range) && !holds_any(&[**range]))
        .or(scope.first().filter(|_| !holds_any(scope)))?;
    let fix = match cidrs.is_empty() {
        true => {
            "No Node has a pod CIDR. Run kube-controller-manager with --allocate-node-cidrs or, \
                 if the pod network needs no routes, pass --configure-cloud-routes=false"
                .to_owned()
        }
        false => format!(
            "Give --cluster-cidr the range that kube-controller-manager has: the Nodes have {}",
            some_of(cidrs.iter().copied().filter(|cidr| !is_inside(scope, cidr)))
        ),
    };
    let message = format!("The cluster CIDR {wrong} holds no Node's pod CIDR");
    Some(Problem::new("cluster_cidr", "--cluster-cidr", message, &fix).blocking("route"))
}

fn blocked_duties(survey: &Survey) -> impl Iterator<Item = Problem> {
    let unserved = survey.duties.iter().filter_map(|(duty, state)| {
        let State::Unserved(capability) = state else {
            return None;
        };
        let message = format!("{duty} cannot run: the provider lacks {capability}");
        let fix =
            format!("Give the provider the settings for it, or take {duty} out of --controllers");
        Some(Problem::new("duty_blocked", "--controllers", message, &fix).blocking(duty))
    });
    let no_routes = survey.record.no_routes.iter().map(|cause| {
        let message = format!("Routes cannot be synced: {cause}");
        let fix = "Check the provider's --cluster-id and --vpc-id first, then its route tables and \
                   its policy. If the pod network needs no routes, pass --configure-cloud-routes=false";
        Problem::new("duty_blocked", "route tables", message, fix).blocking("route")
    });
    unserved.chain(no_routes)
}

fn unanswered(survey: &Survey) -> Vec<Problem> {
    let mut messages = Vec::from_iter(
        (survey.unlisted.iter())
            .map(|cause| format!("The provider cannot list the cluster's instances: {cause}")),
    );
    let mut unknown = survey.nodes.iter().filter_map(|(node, sight)| match sight {
        Sight::Unanswered(cause) => Some((&node.name, cause)),
        _ => None,
    });
    if let Some((name, cause)) = unknown.next() {
        let count = unknown.count() + 1;
        messages.push(format!(
            "The provider has no answer for {count} Node(s). For {name}: {cause}"
        ));
    }
    let mut first_failures = BTreeMap::new();
    for ((duty, node), cause) in survey.record.failures() {
        let is_told = *duty == "route" && node.is_none() && survey.record.no_routes.is_some();
        if !is_told {
            first_failures.entry(duty).or_insert(cause);
        }
    }
    let failures = first_failures.into_iter();
    messages.extend(failures.map(|(duty, cause)| format!("{duty} could not finish: {cause}")));
    messages.into_iter().map(Problem::unanswered).collect()
}

/// The first few, and how many more there are.
pub(super) fn some_of<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(3)).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
