//! Finds out which of the IAM actions for load balancers are allowed. ELB has no `DryRun`, so its
//! reads are really made, and its writes are not tried.

use aws_sdk_ec2::types::{ResourceType, TagSpecification};
use bulkhead_proto::v1::{Instance, PermissionCheck};
use bulkhead_provider_core::cloud::{Action, ActionKind, CloudError, ErrorKind, Ticket};
use futures::future::join_all;
use ipnet::Ipv4Net;

use super::{
    actions::{v1, v2},
    api::{Api, Request, request, vpc},
    rules::{Rule, Rules},
};
use crate::{
    actions::*,
    permission_check::{Outcome, report, try_once},
};

/// No load balancer or group has it, and IAM's verdict comes before "not found".
const NOBODY: &str = "bulkhead-permission-check";
const NEEDED_FOR: &str = "load balancers";

type Trial = (Action, Result<Request<()>, &'static str>);

fn needed_for(action: Action) -> String {
    let detail = match action.name {
        "DescribeTags" => ", optional: to tell orphans, and to check additional tags",
        "SetLoadBalancerListenerSSLCertificate" => ", optional: to change a certificate in place",
        name if name.ends_with("TargetGroupAttributes") => {
            ", optional: the target-group-attributes annotation"
        }
        _ => "",
    };
    format!("{NEEDED_FOR}{detail}")
}

impl Api {
    pub(super) async fn check_permissions(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck> {
        let (elb, ec2) = tokio::join!(self.try_elb(ticket), self.try_ec2(ticket, sample));
        let check = |service, (action, outcome): (Action, Outcome)| {
            report(
                format!("{service}:{}", action.name),
                &needed_for(action),
                outcome,
            )
        };
        let elb = elb.into_iter().map(|it| check("elasticloadbalancing", it));
        elb.chain(ec2.into_iter().map(|it| check("ec2", it)))
            .collect()
    }

    /// The two APIs share the IAM action of a name.
    async fn try_elb(&self, ticket: &Ticket) -> Vec<(Action, Outcome)> {
        let (one, two) = (&self.v1, &self.v2);
        let groups = request!(two.describe_target_groups().page_size(20), |reply| {
            let mut groups = reply.target_groups().iter();
            groups.find_map(|it| {
                it.target_group_arn
                    .clone()
                    .zip(it.load_balancer_arns().first().cloned())
            })
        });
        let sample = ticket.send(v2::DESCRIBE_TARGET_GROUPS, || async {
            groups().await.or_else(|error| match error.kind {
                ErrorKind::Denied => Ok(None),
                _ => Err(error),
            })
        });
        let sample = sample
            .await
            .ok()
            .flatten()
            .ok_or("no target group was found to try it on");
        let trials: Vec<Trial> = vec![
            (
                v1::DESCRIBE,
                Ok(request!(
                    one.describe_load_balancers().load_balancer_names(NOBODY)
                )),
            ),
            (
                v1::DESCRIBE_ATTRIBUTES,
                Ok(request!(
                    one.describe_load_balancer_attributes()
                        .load_balancer_name(NOBODY)
                )),
            ),
            (
                v1::DESCRIBE_TAGS,
                Ok(request!(one.describe_tags().load_balancer_names(NOBODY))),
            ),
            (
                v2::DESCRIBE_TARGET_GROUPS,
                Ok(request!(two.describe_target_groups().page_size(1))),
            ),
            (
                v2::DESCRIBE_LISTENERS,
                sample
                    .clone()
                    .map(|it| request!(two.describe_listeners().load_balancer_arn(it.1))),
            ),
            (
                v2::DESCRIBE_TARGETS,
                sample
                    .clone()
                    .map(|it| request!(two.describe_target_health().target_group_arn(it.0))),
            ),
            (
                v2::DESCRIBE_TARGET_ATTRIBUTES,
                sample.map(|it| {
                    request!(
                        two.describe_target_group_attributes()
                            .target_group_arn(it.0)
                    )
                }),
            ),
        ];
        let mut outcomes = try_all(ticket, trials).await;
        for (_, outcome) in &mut outcomes {
            if matches!(outcome, Outcome::Failed(error) if error.code.ends_with("NotFound")) {
                *outcome = Outcome::Allowed;
            }
        }
        for action in v1::ALL.iter().chain(v2::ALL) {
            let is_new = outcomes.iter().all(|(known, _)| known.name != action.name);
            if is_new && action.kind == ActionKind::Write {
                outcomes.push((*action, Outcome::NotTried("ELB has no dry run")));
            }
        }
        outcomes
    }

    async fn try_ec2(&self, ticket: &Ticket, sample: Option<&Instance>) -> Vec<(Action, Outcome)> {
        let ec2 = &self.ec2;
        let reads: Vec<Trial> = vec![
            (
                DESCRIBE_SECURITY_GROUPS,
                Ok(request!(
                    ec2.describe_security_groups().max_results(5).dry_run(true)
                )),
            ),
            (
                DESCRIBE_SUBNETS,
                Ok(request!(
                    ec2.describe_subnets().max_results(5).dry_run(true)
                )),
            ),
        ];
        let mut outcomes = try_all(ticket, reads).await;
        // A stand-in for EC2 that ignored the flag would really make the changes.
        let (group, vpc) = match outcomes[0].1 == Outcome::Allowed {
            true => (
                self.node_group(ticket, sample).await,
                Some(&self.vpc)
                    .filter(|it| !it.is_empty())
                    .ok_or("no VPC is known"),
            ),
            false => {
                let why = "the reads did not show that this endpoint honours DryRun";
                (Err(why), Err(why))
            }
        };
        let tags = TagSpecification::builder()
            .resource_type(ResourceType::SecurityGroup)
            .set_tags(vpc::tags(&self.cluster.owned(false)));
        let create = (ec2.create_security_group().dry_run(true))
            .group_name(NOBODY)
            .description(NOBODY)
            .tag_specifications(tags.build());
        // From an address that is reserved for documentation.
        let nowhere = Ipv4Net::from(std::net::Ipv4Addr::new(192, 0, 2, 0));
        let rule = vpc::permissions(&Rules::from([(
            Rule::port("TCP", 9, nowhere),
            String::new(),
        )]));
        let authorize = ec2.authorize_security_group_ingress().dry_run(true);
        let revoke = ec2.revoke_security_group_ingress().dry_run(true);
        let writes: Vec<Trial> = vec![
            (
                CREATE_SECURITY_GROUP,
                vpc.map(|id| request!(create.vpc_id(id))),
            ),
            (
                AUTHORIZE_INGRESS,
                group
                    .clone()
                    .map(|id| request!(authorize.group_id(id).set_ip_permissions(rule.clone()))),
            ),
            (
                REVOKE_INGRESS,
                group.map(|id| request!(revoke.group_id(id).set_ip_permissions(rule))),
            ),
            (
                DELETE_SECURITY_GROUP,
                Err("only a load balancer's own group would show it"),
            ),
        ];
        outcomes.extend(try_all(ticket, writes).await);
        outcomes
    }

    /// The group that would get the rules for this instance.
    async fn node_group(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Result<String, &'static str> {
        let none = "no security group of the cluster's instances was found to try it on";
        let ids = &sample.ok_or(none)?.security_group_ids;
        if let [only] = &ids[..] {
            return Ok(only.clone());
        }
        let groups: Result<_, CloudError> = self.security_groups(ticket).await;
        let mut groups = groups.map_err(|_| none)?.into_iter();
        let tagged = groups.find(|group| group.cluster_tagged && ids.contains(&group.id));
        tagged.map(|group| group.id).ok_or(none)
    }
}

async fn try_all(ticket: &Ticket, trials: Vec<Trial>) -> Vec<(Action, Outcome)> {
    let tries = trials.into_iter().map(|(action, request)| async move {
        match request {
            Ok(request) => (action, try_once(ticket, action, request).await),
            Err(why) => (action, Outcome::NotTried(why)),
        }
    });
    join_all(Vec::from_iter(tries)).await
}
