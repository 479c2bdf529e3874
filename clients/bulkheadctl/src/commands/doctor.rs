//! `doctor`: what is wrong with the provider's set-up, and the fix for each fault.

use bulkhead_client::{Client, Error};
use bulkhead_proto::v1::{
    Access, Capability, GetIdentityResponse, Instance, ListInstancesRequest, Permission,
    PermissionCheck,
};
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    failure::{Exit, Failure},
    output::{Output, cell, items},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Leave out the checks for duties that you do not use, such as routes,tagging,node-termination
    #[arg(long, value_name = "DUTY", value_delimiter = ',',
          value_parser = clap::builder::NonEmptyStringValueParser::new())]
    skip: Vec<String>,
}

/// A failure stops Nodes from joining. A warning stops a duty that may not be in use.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ok,
    /// It could not be tried, as on a cloud without dry runs.
    Unchecked,
    Warning,
    Failure(Exit),
}

struct Finding {
    check: String,
    verdict: Verdict,
    detail: String,
    fix: String,
}

fn finding(check: &str, verdict: Verdict, detail: impl ToString, fix: impl ToString) -> Finding {
    Finding {
        check: check.into(),
        verdict,
        detail: detail.to_string(),
        fix: fix.to_string(),
    }
}

pub async fn run(provider: &Client, output: Output, args: Args) -> Result<Exit, Failure> {
    let findings = examine(provider, &args).await;
    let checks = findings.iter().map(|finding| {
        let result = match finding.verdict {
            Verdict::Ok => "ok",
Verdict::Unchecked => "unchecked",
            Verdict::Warning => "warning",
            Verdict::Failure(_) => "failure",
        };
        json!({ "check": finding.check, "result": result, "detail": finding.detail, "fix": finding.fix })
    });
    output.show(&json!({ "checks": Value::from_iter(checks) }), |json| {
        Vec::from_iter(items(json, "checks").map(lines)).join("\n")
    })?;
    Ok(Exit::worst(findings.iter().map(
        |finding| match finding.verdict {
            Verdict::Ok | Verdict::Unchecked => Exit::Success,
            Verdict::Warning => Exit::NeedsAttention,
            Verdict::Failure(exit) => exit,
        },
    )))
}

fn lines(check: &Value) -> String {
    let [result, name, detail, fix] =
        ["/result", "/check", "/detail", "/fix"].map(|at| cell(check, at));
    match result.as_str() {
        "ok" => format!("{result:9}  {name}: {detail}"),
        _ => format!("{result:9}  {name}: {detail}\n{:9}  fix: {fix}", ""),
    }
}

async fn examine(provider: &Client, args: &Args) -> Vec<Finding> {
    let identity = match provider.get_identity().await {
        Ok(identity) => identity,
        Err(error) => return vec![no_connection(&error)],
    };
    let GetIdentityResponse {
        version,
        cloud,
        region,
        ..
    } = &identity;
    let detail = format!(
        "provider {version} for {cloud} in {region}, at {}",
        provider.endpoint()
    );
    let mut findings = vec![
        finding("connection", Verdict::Ok, detail, ""),
        cluster_tag(provider, &identity).await,
    ];
    let wanted = |duty: &str| !args.skip.iter().any(|skipped| duty.contains(skipped));
    if wanted("routes")
        && identity
            .capabilities()
            .any(|it| it == Capability::Ipv4Routes)
    {
        findings.push(route_tables(provider, &identity).await);
    }
    match provider.check_permissions().await {
        Ok(response) => {
            let checks = response.checks.into_iter();
            findings.extend(
                checks
                    .filter(|check| wanted(&check.needed_for))
                    .map(permission),
            );
        }
        Err(error) => {
            let fix = match identity.access() {
                Access::Writer => "try again; `bulkheadctl status` shows the budgets",
                _ => "connect over the Unix socket, or with a writer's certificate",
            };
            findings.push(finding("permissions", Verdict::Warning, error, fix));
        }
    }
    findings
}

fn no_connection(error: &Error) -> Finding {
    let fix = match error {
        Error::Certificate(_) => "use a current certificate from the provider's CA, and that CA",
        Error::Provider(_) => {
            "name this certificate's identity in the provider's --reader or --writer"
        }
        _ => "start the provider, or give its address with --provider-endpoint",
    };
    finding("connection", Verdict::Failure(Exit::of(error)), error, fix)
}

async fn cluster_tag(provider: &Client, identity: &GetIdentityResponse) -> Finding {
    let afresh = ListInstancesRequest {
        max_age: Some(Default::default()),
        ..Default::default()
    };
    match provider.list_all_instances(afresh).await {
        Ok(listing) => judge_tags(&listing.instances, identity),
        Err(error) => {
            let fix = match error.code() {
                Code::FailedPrecondition => "give the provider credentials that may list instances",
                _ => "check that the provider can reach the cloud, then try again",
            };
            finding(
                "cluster tag",
                Verdict::Failure(Exit::of(&error)),
                error,
                fix,
            )
        }
    }
}

fn judge_tags(members: &[Instance], identity: &GetIdentityResponse) -> Finding {
    let live = Vec::from_iter(members.iter().filter(|instance| !instance.is_terminated()));
    let count = |test: &dyn Fn(&Instance) -> bool| live.iter().filter(|it| test(it)).count();
    let tagged = count(&|instance| instance.cluster_tagged);
    let (tag, network) = (tag_name(identity), &identity.network_id);
    let (verdict, detail, fix) = if live.is_empty() {
        (
            Verdict::Failure(Exit::Failed),
            format!(
                "no live instance of the cluster is visible in {}",
                identity.region
            ),
            format!("tag the instances with {tag}, or correct the account, region or --cluster-id"),
        )
    } else if !network.is_empty() && count(&|instance| instance.network_id == *network) == 0 {
        (
            Verdict::Failure(Exit::Failed),
            format!("no instance of the cluster is in the network {network}"),
            "correct --vpc-id, or the network in the cloud config".into(),
        )
    } else if tagged < live.len() {
        (
            Verdict::Warning,
            format!(
                "only {tagged} of {} instances carry the cluster's tag",
                live.len()
            ),
            format!("to label, tag or terminate the others, set --cluster-id and give them {tag}"),
        )
    } else {
        (
            Verdict::Ok,
            format!("{tagged} instance(s) carry {tag}"),
            String::new(),
        )
    };
    finding("cluster tag", verdict, detail, fix)
}

fn tag_name(identity: &GetIdentityResponse) -> &str {
    match identity.cluster_tag.as_str() {
        "" => "the cluster's tag",
        key => key,
    }
}

async fn route_tables(provider: &Client, identity: &GetIdentityResponse) -> Finding {
    let (verdict, detail, fix) = match provider.list_routes().await {
        Ok(response) => {
            let tables = response.tables.iter();
            let sizes =
                tables.map(|table| format!("{} has {} route(s)", table.id, table.routes.len()));
            (Verdict::Ok, Vec::from_iter(sizes).join(", "), String::new())
        }
        Err(error) => (
            Verdict::Warning,
            error.to_string(),
            format!(
                "let the provider read a table that has {} or is named in the cloud config; \
                 if you do not use routes, pass --skip routes",
                tag_name(identity)
            ),
        ),
    };
    finding("route tables", verdict, detail, fix)
}

fn permission(check: PermissionCheck) -> Finding {
    let PermissionCheck {
        action,
        needed_for,
        detail,
        fix,
        ..
    } = &check;
    let (verdict, detail) = match check.permission() {
        Permission::Allowed => (Verdict::Ok, "allowed".to_owned()),
        Permission::Denied => (
            Verdict::Warning,
            format!("denied, and needed for {needed_for}: {detail}"),
        ),
        Permission::Unspecified => (
            Verdict::Unchecked,
            format!("needed for {needed_for}: {detail}"),
        ),
    };
    finding(action, verdict, detail, fix)
}
