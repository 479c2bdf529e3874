//! Classic load balancers and their policies, as reads write them.

use std::collections::BTreeSet;

use super::{listeners, not_found, settings, shown};
use crate::account::Account;
use crate::api::elb::{CREATED_TIME, invalid, page, placement, required, scheme};
use crate::api::{ApiError, Reply};
use crate::xml::Xml;
use crate::{ACCOUNT, Classic, Request};

const MAX_NAMES: usize = 20;

pub(super) fn load_balancers(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let (names, stores) = (request.members("LoadBalancerNames"), &account.stores);
    if names.len() > MAX_NAMES {
        return Err(invalid(format!("At most {MAX_NAMES} names can be given")));
    }
    if let Some(name) = names.iter().find(|it| stores.classics.shown(it).is_none()) {
        return Err(not_found(name));
    }
    let matching = (stores.classics.all_shown())
        .filter(|it| names.is_empty() || names.contains(&it.name.as_str()))
        .map(|it| {
            let zones = it.subnets.iter().map(|id| placement::zone_of(account, id));
            let first = it.security_groups.first();
            let group = first.and_then(|id| stores.groups.get(id));
            (it.clone(), zones.collect(), group.map(|it| it.name.clone()))
        });
    page(
        account,
        request,
        "LoadBalancerDescriptions",
        matching,
        |(classic, ..)| classic.name.clone(),
        |xml, (classic, zones, group)| write(xml, &classic, &zones, group),
    )
}

fn write(xml: &mut Xml, classic: &Classic, zones: &BTreeSet<String>, group: Option<String>) {
    xml.text("LoadBalancerName", &classic.name);
    xml.text("DNSName", &classic.dns_name);
    xml.text("CanonicalHostedZoneNameID", "Z35SXDOTRQ7X7K");
    xml.text("CreatedTime", CREATED_TIME);
    xml.text("Scheme", scheme(classic.internal));
    xml.text("VPCId", &classic.vpc_id);
    xml.texts("AvailabilityZones", zones);
    xml.texts("Subnets", &classic.subnets);
    xml.texts("SecurityGroups", &classic.security_groups);
    xml.element("SourceSecurityGroup", |xml| {
        xml.text("OwnerAlias", ACCOUNT);
        xml.optional("GroupName", group.as_ref());
    });
    xml.members(
        "ListenerDescriptions",
        &classic.listeners,
        |xml, (port, it)| {
            xml.element("Listener", |xml| {
                xml.text("Protocol", &it.protocol);
                xml.value("LoadBalancerPort", port);
                xml.text("InstanceProtocol", &it.instance_protocol);
                xml.value("InstancePort", it.instance_port);
                xml.optional("SSLCertificateId", it.certificate.as_ref());
            });
            xml.texts("PolicyNames", &it.policies);
        },
    );
    xml.element("Policies", |xml| {
        xml.raw("<AppCookieStickinessPolicies/><LBCookieStickinessPolicies/>");
        xml.texts("OtherPolicies", classic.policies.keys());
    });
    let backends = &classic.backend_policies;
    xml.members(
        "BackendServerDescriptions",
        backends,
        |xml, (port, names)| {
            xml.value("InstancePort", port);
            xml.texts("PolicyNames", names);
        },
    );
    write_instances(xml, &classic.instances);
    settings::write_health_check(xml, &classic.health_check);
}

pub(super) fn write_instances(xml: &mut Xml, ids: &BTreeSet<String>) {
    xml.members("Instances", ids, |xml, id| xml.text("InstanceId", id));
}

pub(super) fn policies(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let mut classic = shown(account, required(request, "LoadBalancerName")?)?;
    let names = listeners::given_policies(request, &classic)?;
    (classic.policies).retain(|name, _| names.is_empty() || names.contains(name));
    Ok(Reply::new(classic.policies.len(), move |xml| {
        xml.members(
            "PolicyDescriptions",
            classic.policies,
            |xml, (name, policy)| {
                xml.text("PolicyName", &name);
                xml.text("PolicyTypeName", &policy.kind);
                xml.members(
                    "PolicyAttributeDescriptions",
                    policy.attributes,
                    |xml, it| {
                        xml.text("AttributeName", &it.0);
                        xml.text("AttributeValue", &it.1);
                    },
                );
            },
        );
    }))
}
