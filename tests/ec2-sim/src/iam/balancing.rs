//! What IAM is asked about a request on load balancers or security groups.

use super::policy::Resource;
use super::{ec2_arn, elb_arn};
use crate::account::Account;
use crate::{Request, Tags};

/// Actions, each with a resource that it must be allowed on.
type Asked = Vec<(String, Resource)>;

/// `name` is the action without its API. Tagging at creation needs `AddTags` as well.
pub(super) fn of_elb(account: &Account, request: &Request, name: &str) -> Asked {
    let action = format!("elasticloadbalancing:{name}");
    if name.starts_with("Describe") {
        return vec![(action, Resource::any())];
    }
    let given = request.pairs("Tags.member", "Key", "Value");
    let param = |name| request.param(name).unwrap_or_default();
    let classic = |name: &str| elb_arn(account, &format!("loadbalancer/{name}"));
    let created = match (request.action.as_str(), param("Name")) {
        ("elb:CreateLoadBalancer", _) => Some(classic(param("LoadBalancerName"))),
        ("elbv2:CreateLoadBalancer", name) => Some(classic(&format!("net/{name}/*"))),
        ("elbv2:CreateTargetGroup", name) => {
            Some(elb_arn(account, &format!("targetgroup/{name}/*")))
        }
        ("elbv2:CreateListener", _) => {
            Some(param("LoadBalancerArn").replace(":loadbalancer/", ":listener/") + "/*")
        }
        _ => None,
    };

    let mut arns = Vec::from_iter(
        request
            .members("LoadBalancerNames")
            .into_iter()
            .map(classic),
    );
    arns.extend(request.param("LoadBalancerName").map(classic));
    arns.extend(
        request
            .members("ResourceArns")
            .into_iter()
            .map(String::from),
    );
    let named = ["LoadBalancerArn", "ListenerArn", "TargetGroupArn"].into_iter();
    arns.extend(named.filter_map(|it| request.param(it)).map(String::from));
    if arns.is_empty() {
        arns.push(created.clone().unwrap_or("*".into()));
    }
    let resource = |arn: String| Resource::new(arn.clone(), tags_of(account, &arn), &given);
    let mut asked = Vec::from_iter(arns.into_iter().map(|it| (action.clone(), resource(it))));
    if let Some(arn) = created.filter(|_| !given.is_empty()) {
        let mut new = resource(arn);
        (new.keys).push(("elasticloadbalancing:CreateAction".into(), name.into()));
        asked.push(("elasticloadbalancing:AddTags".into(), new));
    }
    asked
}

fn tags_of<'a>(account: &'a Account, arn: &str) -> Option<&'a Tags> {
    let stores = &account.stores;
    match Vec::from_iter(arn.rsplit(':').next()?.split('/'))[..] {
        ["loadbalancer", name] => Some(&stores.classics.get(name)?.tags),
        ["loadbalancer", "net", name, _] => Some(&stores.nlbs.get(name)?.tags),
        ["targetgroup", name, _] => Some(&stores.target_groups.get(name)?.tags),
        ["listener", "net", name, _, _] => {
            let mut listeners = stores.nlbs.get(name)?.listeners.values();
            Some(&listeners.find(|it| it.arn == arn)?.tags)
        }
        _ => None,
    }
}

/// The tags of the request belong to the new group, and not to its VPC.
pub(super) fn of_new_group(account: &Account, request: &Request) -> Asked {
    let given = request.pairs("TagSpecification.1.Tag", "Key", "Value");
    let group = || Resource::new(ec2_arn(account, "security-group", "*"), None, &given);
    let vpc = ec2_arn(account, "vpc", request.param("VpcId").unwrap_or("*"));
    let mut asked = Vec::from(
        [group(), Resource::new(vpc, None, &[])].map(|it| ("ec2:CreateSecurityGroup".into(), it)),
    );
    if !given.is_empty() {
        let mut new = group();
        (new.keys).push(("ec2:CreateAction".into(), "CreateSecurityGroup".into()));
        asked.push(("ec2:CreateTags".into(), new));
    }
    asked
}
