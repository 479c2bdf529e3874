//! The writes. Where Oracle's documents leave room, the simulator takes the stricter reading.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::Value;

use super::{Refusal, Reply, view};
use crate::resources::etag;
use crate::{Request, Tenancy};

pub(super) fn serve(tenancy: &mut Tenancy, request: &Request) -> Result<Reply, Refusal> {
    let id = request.id();
    let current = etag(&view(tenancy, id)?);
    if request.header("if-match").is_some_and(|tag| tag != current) {
        return Err(Refusal(412, "NoEtagMatch", "The resource has changed."));
    }
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    match request.operation {
        "UpdateRouteTable" => replace_rules(tenancy, id, &body["routeRules"])?,
        "UpdateVnic" => {
            let (vnic, _) = (tenancy.live_vnics().find(|(vnic, _)| vnic.id == id))
                .ok_or_else(Refusal::hidden)?;
            let skip = body["skipSourceDestCheck"].as_bool();
            vnic.skip_source_dest_check = skip.unwrap_or(vnic.skip_source_dest_check);
        }
        operation => {
            let instance = tenancy.instances.get_mut(id).ok_or_else(Refusal::hidden)?;
            if instance.state.starts_with("TERMINAT") {
                return Err(Refusal(
                    409,
                    "IncorrectState",
                    "The instance is being terminated.",
                ));
            }
            if operation == "TerminateInstance" {
                instance.state = "TERMINATING".into();
                tenancy.terminating.push((Instant::now(), id.to_owned()));
                return Ok(Reply::Done);
            }
            let size =
                body["freeformTags"].to_string().len() + instance.defined_tags.to_string().len();
            if size > 5 * 1024 {
                return Err(Refusal::invalid("Invalid tags."));
            }
            instance.tags = tags(&body["freeformTags"])?;
        }
    }
    Ok(Reply::Resource(view(tenancy, id)?))
}

fn tags(given: &Value) -> Result<BTreeMap<String, String>, Refusal> {
    let invalid = || Refusal::invalid("Invalid tags.");
    let tags: BTreeMap<String, String> =
        serde_json::from_value(given.clone()).map_err(|_| invalid())?;
    let distinct: BTreeSet<_> = tags.keys().map(|key| key.to_lowercase()).collect();
    let fits = |(key, value): (&String, &String)| {
        key.len() <= 100 && !key.contains(['.', ' ']) && value.chars().count() <= 256
    };
    let valid = tags.len() <= 10 && distinct.len() == tags.len() && tags.iter().all(fits);
    valid.then_some(tags).ok_or_else(invalid)
}

fn replace_rules(tenancy: &mut Tenancy, id: &str, rules: &Value) -> Result<(), Refusal> {
    let rules = rules
        .as_array()
        .ok_or(Refusal::invalid("routeRules is required."))?;
    if rules.len() > tenancy.rules_per_table {
        return Err(tenancy.table_full);
    }
    let held = tenancy.route_tables[id].targets();
    let mut destinations = BTreeSet::new();
    for rule in rules {
        let destination = rule["destination"]
            .as_str()
            .filter(|_| rule["cidrBlock"].is_null());
        let destination =
            destination.ok_or(Refusal::invalid("Give destination, and no cidrBlock."))?;
        if !destinations.insert(destination) {
            return Err(Refusal::invalid("Two rules have one destination."));
        }
        let target = rule["networkEntityId"].as_str().unwrap_or_default();
        if target.starts_with("ocid1.privateip.") {
            let dead_rule = tenancy.dead_rule;
            let found = (tenancy.live_vnics()).find(|(vnic, _)| vnic.private_ip_id() == target);
            let vnic = match (found, dead_rule) {
                (Some((vnic, _)), _) => vnic,
                (None, None) if held.get(destination).is_some_and(|it| it == target) => continue,
                (None, refusal) => return Err(refusal.unwrap_or_else(Refusal::no_private_ip)),
            };
            if !vnic.skip_source_dest_check || destination.contains(':') {
                return Err(Refusal::invalid(
                    "The private IP cannot be this rule's target.",
                ));
            }
        }
    }
    let table = tenancy
        .route_tables
        .get_mut(id)
        .ok_or_else(Refusal::hidden)?;
    table.rules = rules.clone();
    Ok(())
}
