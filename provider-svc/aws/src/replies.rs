//! Refuses a 200 that is not the whole answer to its request.
//!
//! The SDK reads a reply that is cut short, malformed or empty as a shorter list, and what is
//! missing from a list counts as absent. It does not read the reply to most writes at all.

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::AfterDeserializationInterceptorContextRef,
    },
    error::BoxError,
};
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use xmlparser::{ElementEnd, Token, Tokenizer};

#[derive(Debug)]
pub(crate) struct WholeReplies;

impl Intercept for WholeReplies {
    fn name(&self) -> &'static str {
        "WholeReplies"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let action = config.load::<Metadata>().map_or("", Metadata::name);
        let reply = context.response();
        match reply.body().bytes() {
            Some(body) if reply.status().is_success() => Ok(check(action, body)?),
            _ => Ok(()),
        }
    }
}

/// The list that an action's reply must hold, even if empty, and the one that each item must.
fn required_lists(action: &str) -> (Option<&'static str>, Option<&'static str>) {
    match action {
        "DescribeInstances" => (Some("reservationSet"), Some("instancesSet")),
        "DescribeRouteTables" => (Some("routeTableSet"), Some("routeSet")),
        "DescribeAvailabilityZones" => (Some("availabilityZoneInfo"), None),
        "DescribeInstanceTopology" => (Some("instanceSet"), None),
        "TerminateInstances" => (Some("instancesSet"), None),
        "DescribeSecurityGroups" => (Some("securityGroupInfo"), None),
        "DescribeSubnets" => (Some("subnetSet"), None),
        _ => (None, None),
    }
}

/// ELB wraps its list in a result. Its two APIs share some actions' names, but not their lists'.
fn required_in_result(action: &str) -> &'static [&'static str] {
    match action {
        "DescribeLoadBalancers" => &["LoadBalancers", "LoadBalancerDescriptions"],
        "DescribeLoadBalancerAttributes" => &["Attributes", "LoadBalancerAttributes"],
        "DescribeListeners" => &["Listeners"],
        "DescribeTargetGroups" => &["TargetGroups"],
        "DescribeTargetHealth" => &["TargetHealthDescriptions"],
        _ => &[],
    }
}

/// No message quotes the reply, which may be anybody's.
fn check(action: &str, body: &[u8]) -> Result<(), String> {
    let broken = || "the reply is cut short, or is not EC2's".to_owned();
    let (list, inner_list) = required_lists(action);
    let mut in_result = required_in_result(action);
    let (mut path, mut roots) = (Vec::new(), 0);
    let (mut has_list, mut items, mut inner_lists) = (false, 0, 0);
    for token in Tokenizer::from(str::from_utf8(body).map_err(|_| broken())?) {
        match token.map_err(|_| broken())? {
            Token::ElementStart { local, .. } => {
                path.push(local.as_str());
                match path[..] {
                    ["Response" | "ErrorResponse" | "Error"] | [_, "Errors" | "Error"] => {
                        return Err("the reply holds an error, though its status is 200".into());
                    }
                    [root] if root.strip_suffix("Response") == Some(action) => roots += 1,
                    [_] => return Err(broken()),
                    [_, name] => has_list |= Some(name) == list,
                    [_, _, name] if in_result.contains(&name) => in_result = &[],
                    [_, name, _] if Some(name) == list => items += 1,
                    [_, _, _, name] if Some(name) == inner_list => inner_lists += 1,
                    _ => {}
                }
            }
            Token::ElementEnd { end, .. } => match (end, path.last()) {
                (ElementEnd::Open, _) => {}
                (ElementEnd::Close(_, name), open) if open != Some(&name.as_str()) => {
                    return Err(broken());
                }
                _ => drop(path.pop()),
            },
            Token::Text { text } if matches!(path[..], [_, "return"]) && text.trim() == "false" => {
                return Err("the reply says that the write failed".into());
            }
            _ => {}
        }
    }
    if roots != 1 || !path.is_empty() {
        return Err(broken());
    }
    let missing = (list.filter(|_| !has_list)).or(inner_list.filter(|_| inner_lists < items));
    let missing = missing.or(in_result.first().copied());
    missing.map_or(Ok(()), |name| Err(format!("the reply lacks its {name}")))
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn no_part_of_a_reply_passes_for_the_whole() {
        let reply =
            b"<?xml version=\"1.0\"?><AResponse><set><item/><item>x</item></set></AResponse>";
        assert_eq!(check("A", reply), Ok(()));
        assert_eq!(
            check("A", b"<?xml version=\"1.0\"?>\n<AResponse/>\n"),
            Ok(())
        );
        for length in 0..reply.len() {
            assert!(check("A", &reply[..length]).is_err(), "{length}");
        }
        assert!(check("B", reply).is_err());
    }

    #[test]
    fn a_reply_must_hold_its_list_and_no_error() {
        for (action, content, complaint) in [
            ("DescribeInstances", "<reservationSet/>", ""),
            (
                "DescribeInstances",
                "<requestId>1</requestId>",
                "lacks its reservationSet",
            ),
            (
                "DescribeInstances",
                "<reservationSet><item/></reservationSet>",
                "instancesSet",
            ),
            (
                "DescribeInstances",
                "<reservationSet><<</reservationSet>",
                "not EC2's",
            ),
            (
                "DescribeInstances",
                "<reservationSet></item></reservationSet>",
                "not EC2's",
            ),
            (
                "DescribeRouteTables",
                "<routeTableSet><item><routeSet/></item></routeTableSet>",
                "",
            ),
            (
                "DescribeRouteTables",
                "<routeTableSet><item/></routeTableSet>",
                "routeSet",
            ),
            ("DescribeRouteTables", "", "routeTableSet"),
            ("DescribeAvailabilityZones", "", "availabilityZoneInfo"),
            ("DescribeInstanceTopology", "", "instanceSet"),
            ("TerminateInstances", "", "instancesSet"),
            ("DescribeSecurityGroups", "", "securityGroupInfo"),
            ("DescribeLoadBalancers", "<Result/>", "LoadBalancers"),
            ("DescribeListeners", "<Result><Listeners/></Result>", ""),
            ("DeleteRoute", "<return>true</return>", ""),
            ("CreateRoute", "<return>false</return>", "failed"),
            ("CreateTags", "<Errors><Error/></Errors>", "holds an error"),
        ] {
            let reply = format!("<{action}Response>{content}</{action}Response>");
            match check(action, reply.as_bytes()) {
                Ok(()) => assert_eq!(complaint, "", "{reply}"),
                Err(why) => assert!(!complaint.is_empty() && why.contains(complaint), "{why}"),
            }
        }
    }
}
