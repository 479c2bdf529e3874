//! The controllers that upstream runs, by its flags or by default.

use anyhow::Context;
use bulkhead_decisions::flags::Flags;

use super::{Plan, literal};
use crate::commands::migrate::{arguments::controller_name, survey::Survey, upstream::Cloud};

const KNOWN: [&str; 6] = [
    "*",
    "cloud-node",
    "cloud-node-lifecycle",
    "route",
    "service",
    "tagging",
];

pub fn carry(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    let arguments = &survey.arguments;
    for name in ["cloud-node", "cloud-node-lifecycle"] {
        switch(plan, name, arguments.runs(name));
    }
    routes(survey, plan);
    if arguments.runs("tagging") {
        tags(survey, plan)?;
    } else if arguments.value("tags").is_some() {
        plan.leave("--tags", "upstream's tagging controller is off");
    }
    for item in arguments.controllers() {
        if !item.starts_with('-') && !KNOWN.contains(&controller_name(item)) {
            plan.leave(
                format!("The controller {item}"),
                "Bulkhead has none like it",
            );
        }
    }
    Ok(())
}

fn switch(plan: &mut Plan, name: &'static str, on: bool) {
    plan.at("controllers")[name] = on.into();
    plan.duties.extend(on.then_some(name));
}

fn routes(survey: &Survey, plan: &mut Plan) {
    let arguments = &survey.arguments;
    let is_aws = survey.upstream.cloud == Cloud::Aws;
    let is_on = is_aws && arguments.runs("route") && !arguments.is_off("configure-cloud-routes");
    let cidr = arguments.value("cluster-cidr");
    switch(plan, "route", is_on && cidr.is_some());
    match (is_on, cidr) {
        (true, Some(cidr)) => {
            plan.set("clusterCidr", cidr);
            // Unasked, Bulkhead would leave routes to a CNI that it sees. Upstream does not.
            plan.add("controller.extraArgs", "--configure-cloud-routes=true");
        }
        (true, None) => plan.leave(
            "Routes",
            "upstream has them on but has no --cluster-cidr, so it cannot start. If Pods need \
             routes, add --set controllers.route=true --set clusterCidr=CIDR",
        ),
        (false, Some(_)) => plan.leave("--cluster-cidr", "upstream makes no routes"),
        (false, None) => {}
    }
}

fn tags(survey: &Survey, plan: &mut Plan) -> anyhow::Result<()> {
    let given = survey.arguments.all("tags");
    let given = Vec::from_iter(given.map(|pairs| format!("--tags={pairs}")));
    let flags = Flags::from_arguments(given.iter().map(String::as_str));
    let tags = flags.ok().map(|flags| flags.tagging.tags());
    let tags = (tags.filter(|tags| !tags.is_empty()))
        .context("upstream runs tagging, but its --tags is missing or is not KEY=VALUE,...")?;
    // The chart joins the pairs with commas, and quotes nothing.
    let fits = |text: &String| !text.contains([',', '"', '$']);
    if tags.iter().all(|(key, value)| fits(key) && fits(value)) {
        plan.set("tags", serde_json::to_value(tags)?);
        switch(plan, "tagging", true);
    } else {
        plan.add("controller.extraArgs", "--controllers=tagging");
        for flag in given {
            plan.add("controller.extraArgs", literal(&flag));
        }
        plan.duties.push("tagging");
    }
    Ok(())
}
