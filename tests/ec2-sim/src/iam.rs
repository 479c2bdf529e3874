//! IAM: the resources that each request touches, and whether the policies allow them all.

mod balancing;
mod policy;

use anyhow::{Context, Result};

use crate::account::Account;
use crate::api::ApiError;
use crate::{ACCOUNT, Ec2, Request, Tags};

use policy::Resource;
pub(crate) use policy::Statement;

impl Ec2 {
    /// From now on, every caller of EC2 and ELB may do only what these policy documents allow.
    ///
    /// It knows `Action`, `Resource`, and the conditions that `deploy/iam` uses, on the tags
    /// of resources and requests, `CreateAction` and `ec2:Attribute/NAME`. Anything else is an
    /// error, and changes nothing.
    pub fn enforce_policies(&self, documents: &[&str]) -> Result<()> {
        let mut statements = Vec::new();
        for (document, number) in documents.iter().zip(1..) {
            statements.extend(policy::parse(document).with_context(|| format!("policy {number}"))?);
        }
        self.shared.lock().policies = Some(statements);
        Ok(())
    }
}

/// One resource that is not allowed fails the request, and the error names it.
pub(crate) fn authorize(account: &Account, request: &Request) -> Result<(), ApiError> {
    let Some(statements) = &account.policies else {
        return Ok(());
    };
    let asked = match request.action.split_once(':') {
        Some((_, name)) => balancing::of_elb(account, request, name),
        None if request.action == "CreateSecurityGroup" => {
            balancing::of_new_group(account, request)
        }
        None => (resources(account, request)?.into_iter())
            .map(|resource| (format!("ec2:{}", request.action), resource))
            .collect(),
    };
    for (action, resource) in asked {
        let applying = || (statements.iter()).filter(|it| it.applies_to(&action, &resource));
        let why = if applying().any(|it| !it.allows) {
            "with an explicit deny in an identity-based policy".to_owned()
        } else if applying().next().is_none() {
            format!("because no identity-based policy allows the {action} action")
        } else {
            continue;
        };
        let arn = &resource.arn;
        return Err(denial(&format!("{action} on resource: {arn} {why}")));
    }
    Ok(())
}

/// `what` begins with the action.
pub(crate) fn denial(what: &str) -> ApiError {
    let message = format!(
        "User: arn:aws:sts::{ACCOUNT}:assumed-role/node-role/session is not authorized to \
         perform: {what}"
    );
    if what.starts_with("elasticloadbalancing:") {
        return ApiError::new(403, "AccessDenied", message);
    }
    let message = format!("You are not authorized to perform this operation. {message}");
    ApiError::new(403, "UnauthorizedOperation", message)
}

/// As in AWS's service authorization reference. A resource that does not exist has no tags.
fn resources(account: &Account, request: &Request) -> Result<Vec<Resource>, ApiError> {
    let given = request.pairs("Tag", "Key", "Value");
    let resource = |kind: &str, id: &str, tags: Option<&Tags>| {
        let mut resource = Resource::new(ec2_arn(account, kind, id), tags, &given);
        resource.keys.extend(request_keys(request, kind));
        resource
    };
    let instance = |id: &str| resource("instance", id, account.fleet.get(id).map(|it| &it.tags));
    let group = |id: &str| {
        let tags = account.stores.groups.get(id).map(|it| &it.tags);
        resource("security-group", id, tags)
    };
    let by_id = |id: &str| {
        if id.starts_with("sg-") {
            group(id)
        } else {
            instance(id)
        }
    };
    let one = |name| request.param(name).ok_or_else(|| ApiError::missing(name));
    let listed = |name| match request.list(name).as_slice() {
        [] => Err(ApiError::missing(name)),
        ids => Ok(ids.iter().copied().map(by_id).collect()),
    };
    match request.action.as_str() {
        // These have no resource type, so only `*` covers them.
        "DescribeAvailabilityZones"
        | "DescribeInstanceTopology"
        | "DescribeInstances"
        | "DescribeRouteTables"
        | "DescribeSecurityGroups"
        | "DescribeSubnets" => Ok(vec![Resource::any()]),
        "AuthorizeSecurityGroupIngress" | "DeleteSecurityGroup" | "RevokeSecurityGroupIngress" => {
            Ok(vec![group(one("GroupId")?)])
        }
        // A route's target is not one of the resources.
        "CreateRoute" | "DeleteRoute" | "ReplaceRoute" => {
            let id = one("RouteTableId")?;
            let tags = account.tables.get(id).map(|table| &table.current().tags);
            Ok(vec![resource("route-table", id, tags)])
        }
        "CreateTags" | "DeleteTags" => listed("ResourceId"),
        "TerminateInstances" => listed("InstanceId"),
        "ModifyInstanceAttribute" => Ok(vec![instance(one("InstanceId")?)]),
        // The reference has the instance as optional. Counting it is the stricter reading.
        "ModifyNetworkInterfaceAttribute" => {
            let id = one("NetworkInterfaceId")?;
            let mut touched = vec![resource("network-interface", id, None)];
            touched.extend(account.fleet.owner_of(id).map(|owner| instance(&owner.id)));
            Ok(touched)
        }
        other => Err(denial(&format!(
            "ec2:{other}, whose resources the simulator does not know"
        ))),
    }
}

/// The condition keys that the request's parameters give to a resource of this kind. An
/// attribute belongs to the resource that is modified, and not to an interface's instance.
fn request_keys(request: &Request, kind: &str) -> Vec<(String, String)> {
    let is_modified = matches!(
        (request.action.as_str(), kind),
        ("ModifyInstanceAttribute", "instance")
            | ("ModifyNetworkInterfaceAttribute", "network-interface")
    );
    let key = |name: &str| match Vec::from_iter(name.split('.'))[..] {
        [attribute, "Value"] if is_modified => Some(format!("ec2:Attribute/{attribute}")),
        _ => None,
    };
    (request.params.iter())
        .filter_map(|(name, value)| Some((key(name)?, value.clone())))
        .collect()
}

fn ec2_arn(account: &Account, kind: &str, id: &str) -> String {
    arn(account, "ec2", &format!("{kind}/{id}"))
}

pub(crate) fn elb_arn(account: &Account, path: &str) -> String {
    arn(account, "elasticloadbalancing", path)
}

fn arn(account: &Account, service: &str, path: &str) -> String {
    let region = &account.region;
    format!(
        "arn:{}:{service}:{region}:{ACCOUNT}:{path}",
        partition(region)
    )
}

fn partition(region: &str) -> &'static str {
    if region.starts_with("cn-") {
        "aws-cn"
    } else if region.starts_with("us-gov-") {
        "aws-us-gov"
    } else {
        "aws"
    }
}
