//! The actions, and what they have in common: authentication, buckets, IAM, `DryRun`, errors.

mod attributes;
mod elb;
mod group_rules;
mod groups;
mod instance_xml;
mod instances;
mod paging;
mod placement;
mod route_reads;
mod route_writes;
mod sts;
mod subnets;
mod tags;
mod terminate;

use std::time::Instant;

use crate::account::Account;
use crate::bucket::{UNFILTERED, UNFILTERED_GROUPS};
use crate::request::Request;
use crate::xml::Xml;
use crate::{Instance, iam};

type Action = fn(&mut Account, &Request) -> Result<Reply, ApiError>;

pub(crate) fn call(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    if sts::serves(&request.action) {
        return sts::call(account, request);
    }
    if let Some((api @ ("elb" | "elbv2"), name)) = request.action.split_once(':') {
        return elb::call(account, request, api, name);
    }
    let action: Action = match request.action.as_str() {
        "AuthorizeSecurityGroupIngress" => group_rules::authorize,
        "CreateRoute" => route_writes::create,
        "CreateSecurityGroup" => groups::create,
        "CreateTags" => tags::create,
        "DeleteRoute" => route_writes::delete,
        "DeleteSecurityGroup" => groups::delete,
        "DeleteTags" => tags::delete,
        "DescribeAvailabilityZones" => placement::describe_zones,
        "DescribeInstanceTopology" => placement::describe_topology,
        "DescribeInstances" => instances::describe,
        "DescribeRouteTables" => route_reads::describe,
        "DescribeSecurityGroups" => groups::describe,
        "DescribeSubnets" => subnets::describe,
        "ModifyInstanceAttribute" => attributes::modify_instance,
        "ModifyNetworkInterfaceAttribute" => attributes::modify_interface,
        "ReplaceRoute" => route_writes::replace,
        "RevokeSecurityGroupIngress" => group_rules::revoke,
        "TerminateInstances" => terminate::terminate,
        other => {
            let message = format!("The action {other} is not valid for this web service.");
            return Err(ApiError::bad("InvalidAction", message));
        }
    };
    if request.access_key().is_none() {
        return Err(ApiError::new(
            401,
            "MissingAuthenticationToken",
            "The request is not signed",
        ));
    }
    take_tokens(account, bucket_of(request), 1)?;
    if account.denied.contains(&request.action) {
        return Err(iam::denial(&format!("ec2:{}", request.action)));
    }
    iam::authorize(account, request)?;
    if request.is_dry_run() {
        let message = "Request would have succeeded, but DryRun flag is set.";
        return Err(ApiError::new(412, "DryRunOperation", message));
    }
    action(account, request)
}

fn bucket_of(request: &Request) -> &str {
    let narrowing = [
        "Filter.1.Name",
        "InstanceId.1",
        "GroupId.1",
        "MaxResults",
        "NextToken",
    ];
    let narrowed = narrowing.iter().any(|name| request.param(name).is_some());
    match request.action.as_str() {
        "DescribeInstances" if !narrowed => UNFILTERED,
        "DescribeSecurityGroups" if !narrowed => UNFILTERED_GROUPS,
        action => action,
    }
}

fn take_tokens(account: &mut Account, bucket: &str, tokens: usize) -> Result<(), ApiError> {
    if account.settings.throttling && !account.buckets.take(bucket, tokens as f64, Instant::now()) {
        return Err(ApiError::throttled());
    }
    Ok(())
}

fn required<'a>(request: &'a Request, name: &str) -> Result<&'a str, ApiError> {
    request.param(name).ok_or_else(|| ApiError::missing(name))
}

/// The list `name`, which must hold 1 to 1,000 values.
fn required_list<'a>(request: &'a Request, name: &str) -> Result<Vec<&'a str>, ApiError> {
    let values = request.list(name);
    match values.len() {
        0 => Err(ApiError::missing(name)),
        1..=1000 => Ok(values),
        _ => Err(ApiError::invalid_value(format!(
            "{name} takes at most 1000 values"
        ))),
    }
}

/// The instances' true state. One ID that is malformed or not shown fails them all.
fn named_instances<'a>(account: &'a Account, ids: &[&str]) -> Result<Vec<&'a Instance>, ApiError> {
    if let Some(id) = ids.iter().find(|id| !is_instance_id(id)) {
        return Err(ApiError::bad(
            "InvalidInstanceID.Malformed",
            format!("Invalid id: \"{id}\""),
        ));
    }
    let now = Instant::now();
    let unknown = ids
        .iter()
        .copied()
        .filter(|id| account.fleet.shown(id, now).is_none());
    let message = match unknown.collect::<Vec<_>>().as_slice() {
        [] => return Ok(ids.iter().filter_map(|id| account.fleet.get(id)).collect()),
        [id] => format!("The instance ID '{id}' does not exist"),
        several => format!("The instance IDs '{}' do not exist", several.join(", ")),
    };
    Err(ApiError::bad("InvalidInstanceID.NotFound", message))
}

fn is_instance_id(id: &str) -> bool {
    id.strip_prefix("i-").is_some_and(|hex| {
        matches!(hex.len(), 8 | 17) && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    })
}

fn interface_owner<'a>(account: &'a Account, id: &str) -> Result<&'a Instance, ApiError> {
    account.fleet.owner_of(id).ok_or_else(|| {
        let message = format!("The networkInterface ID '{id}' does not exist");
        ApiError::bad("InvalidNetworkInterfaceID.NotFound", message)
    })
}

/// For the calls that take an instance in place of its interface.
fn only_interface(instance: &Instance) -> Result<&str, ApiError> {
    match instance.interfaces.as_slice() {
        [only] => Ok(&only.id),
        [] => Err(ApiError::wrong_state(instance)),
        _ => Err(ApiError::bad(
            "InvalidInstanceID",
            format!(
                "There are multiple interfaces attached to instance '{}'. \
                 Please specify an interface ID for the operation instead.",
                instance.id
            ),
        )),
    }
}

/// A success. Its content is rendered later, outside the lock.
pub(crate) struct Reply {
    pub(crate) items: usize,
    content: Box<dyn FnOnce(&mut Xml) + Send>,
}

impl Reply {
    fn new(items: usize, content: impl FnOnce(&mut Xml) + Send + 'static) -> Self {
        Self {
            items,
            content: Box::new(content),
        }
    }

    fn done() -> Self {
        Self::new(0, |xml| xml.value("return", true))
    }

    pub(crate) fn render(self, xml: &mut Xml, action: &str, request_id: &str) {
        if sts::serves(action) {
            xml.element(&format!("{action}Response"), self.content);
            return;
        }
        if let Some((api, action)) = action.split_once(':') {
            let version = if api == "elb" {
                "2012-06-01"
            } else {
                "2015-12-01"
            };
            xml.raw(&format!(
                r#"<{action}Response xmlns="http://elasticloadbalancing.amazonaws.com/doc/{version}/">"#
            ));
            xml.element(&format!("{action}Result"), self.content);
            xml.element("ResponseMetadata", |xml| xml.text("RequestId", request_id));
            xml.raw(&format!("</{action}Response>"));
            return;
        }
        xml.raw(&format!(
            r#"<{action}Response xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">"#
        ));
        xml.text("requestId", request_id);
        (self.content)(xml);
        xml.raw(&format!("</{action}Response>"));
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub(crate) status: u16,
    pub(crate) code: String,
    message: String,
}

impl ApiError {
    pub(crate) fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
        }
    }

    pub(crate) fn bad(code: &str, message: impl Into<String>) -> Self {
        Self::new(400, code, message)
    }

    pub(crate) fn invalid_value(message: impl Into<String>) -> Self {
        Self::bad("InvalidParameterValue", message)
    }

    pub(crate) fn internal() -> Self {
        Self::new(500, "InternalError", "An internal error has occurred")
    }

    pub(crate) fn throttled() -> Self {
        Self::new(503, "RequestLimitExceeded", "Request limit exceeded.")
    }

    pub(crate) fn elb_throttled() -> Self {
        Self::bad("Throttling", "Rate exceeded")
    }

    pub(crate) fn missing(parameter: &str) -> Self {
        Self::bad(
            "MissingParameter",
            format!("The request must contain the parameter {parameter}"),
        )
    }

    fn wrong_state(instance: &Instance) -> Self {
        let message = format!("The instance '{}' is not in a valid state.", instance.id);
        Self::bad("IncorrectInstanceState", message)
    }

    pub(crate) fn render(&self, xml: &mut Xml, action: &str, request_id: &str) {
        let error = |xml: &mut Xml| {
            xml.element("Error", |xml| {
                xml.text("Code", &self.code);
                xml.text("Message", &self.message);
            });
        };
        if sts::serves(action) {
            xml.element("ErrorResponse", error);
        } else if action.contains(':') {
            xml.element("ErrorResponse", |xml| {
                error(xml);
                xml.text("RequestId", request_id);
            });
        } else {
            xml.element("Response", |xml| {
                xml.element("Errors", error);
                xml.text("RequestID", request_id);
            });
        }
    }
}
