//! IAM: the resources that each request touches, and whether the policies allow them all.

mod policy;

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::account::Account;
use crate::api::ApiError;
use crate::{ACCOUNT, Ec2, Request};

use policy::Resource;
pub(crate) use policy::Statement;

impl Ec2 {
    /// From now on, every caller of EC2 may do only what these policy documents allow.
    ///
    /// It knows `Action`, `Resource`, and the conditions that `deploy/iam` uses, on resource tags,
    /// `aws:TagKeys` and `ec2:Attribute/NAME`. Anything else is an error, and changes nothing.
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
    let action = format!("ec2:{}", request.action);
    for resource in resources(account, request)? {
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

pub(crate) fn denial(what: &str) -> ApiError {
    let message = format!(
        "You are not authorized to perform this operation. User: \
         arn:aws:sts::{ACCOUNT}:assumed-role/node-role/session is not authorized to perform: {what}"
    );
    ApiError::new(403, "UnauthorizedOperation", message)
}

/// As in AWS's service authorization reference. A resource that does not exist has no tags.
fn resources(account: &Account, request: &Request) -> Result<Vec<Resource>, ApiError> {
    let region = &account.region;
    let resource = |kind: &str, id: &str, tags: Option<&BTreeMap<String, String>>| Resource {
        arn: format!(
            "arn:{}:ec2:{region}:{ACCOUNT}:{kind}/{id}",
            partition(region)
        ),
        keys: (tags.into_iter().flatten())
            .map(|(key, value)| (format!("aws:ResourceTag/{key}"), value.clone()))
            .chain(request_keys(request, kind))
            .collect(),
    };
    let instance = |id: &str| resource("instance", id, account.fleet.get(id).map(|it| &it.tags));
    let one = |name| request.param(name).ok_or_else(|| ApiError::missing(name));
    let instances = |name| match request.list(name).as_slice() {
        [] => Err(ApiError::missing(name)),
        ids => Ok(ids.iter().copied().map(instance).collect()),
    };
    match request.action.as_str() {
        // These have no resource type, so only `*` covers them.
        "DescribeAvailabilityZones"
        | "DescribeInstanceTopology"
        | "DescribeInstances"
        | "DescribeRouteTables" => Ok(vec![Resource {
            arn: "*".into(),
            keys: Vec::new(),
        }]),
        // A route's target is not one of the resources.
        "CreateRoute" | "DeleteRoute" | "ReplaceRoute" => {
            let id = one("RouteTableId")?;
            let tags = account.tables.get(id).map(|table| &table.current().tags);
            Ok(vec![resource("route-table", id, tags)])
        }
        "CreateTags" | "DeleteTags" => instances("ResourceId"),
        "TerminateInstances" => instances("InstanceId"),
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
        ["Tag", _, "Key"] => Some("aws:TagKeys".to_owned()),
        [attribute, "Value"] if is_modified => Some(format!("ec2:Attribute/{attribute}")),
        _ => None,
    };
    (request.params.iter())
        .filter_map(|(name, value)| Some((key(name)?, value.clone())))
        .collect()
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
