//! Describing, creating and deleting security groups.

use std::collections::BTreeMap;

use super::paging::Cursor;
use super::{ApiError, Reply, required, tags};
use crate::account::Account;
use crate::filter::Filter;
use crate::xml::Xml;
use crate::{ACCOUNT, Request, Rule, SecurityGroup};

const FILTERS: [&str; 7] = [
    "description",
    "group-id",
    "group-name",
    "ip-permission.cidr",
    "ip-permission.group-id",
    "ip-permission.protocol",
    "vpc-id",
];

pub(super) fn describe(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let filters = Filter::parse_all(request, &FILTERS)?;
    let paging = account.settings.paging;
    let cursor = Cursor::parse(request, "GroupId", 5..=1000, usize::MAX, paging)?;
    let (ids, groups) = (request.list("GroupId"), &account.stores.groups);
    if let Some(id) = ids.iter().find(|id| groups.shown(id).is_none()) {
        return Err(no_such_group(id));
    }
    let matching = groups.all_shown().filter(|group| {
        let named = ids.is_empty() || ids.contains(&group.id.as_str());
        named && group.id.as_str() > cursor.after && filters.iter().all(|f| matches(f, group))
    });
    let page = cursor.page(matching.cloned(), |group| &group.id);
    Ok(Reply::new(page.items.len(), move |xml| {
        page.render(xml, "securityGroupInfo", |xml, group| {
            xml.text("ownerId", ACCOUNT);
            xml.text("groupId", &group.id);
            xml.text("groupName", &group.name);
            xml.text("groupDescription", &group.description);
            xml.text("vpcId", &group.vpc_id);
            write_rules(xml, "ipPermissions", &group.ingress);
            let egress = [(Rule::all("0.0.0.0/0"), String::new())];
            write_rules(xml, "ipPermissionsEgress", &egress.into());
            xml.tags(&group.tags);
        });
    }))
}

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let name = required(request, "GroupName")?;
    let description = required(request, "GroupDescription")?;
    let vpc_id = required(request, "VpcId")?;
    check_text("name", name)?;
    check_text("description", description)?;
    let tags = tags::at_creation(request)?;
    let groups = &account.stores.groups;
    if (groups.all()).any(|it| it.vpc_id == vpc_id && it.name.eq_ignore_ascii_case(name)) {
        let message = format!("The security group '{name}' already exists for VPC '{vpc_id}'");
        return Err(ApiError::bad("InvalidGroup.Duplicate", message));
    }
    if groups.all().count() >= account.settings.quotas.security_groups {
        let message = "The maximum number of security groups has been reached.";
        return Err(ApiError::bad("SecurityGroupLimitExceeded", message));
    }
    let id = account.new_group_id();
    account.write(SecurityGroup {
        description: description.into(),
        vpc_id: vpc_id.into(),
        tags: tags.clone(),
        ..SecurityGroup::new(id.clone(), name)
    });
    Ok(Reply::new(0, move |xml| {
        xml.value("return", true);
        xml.text("groupId", &id);
        xml.tags(&tags);
    }))
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let id = named(account, required(request, "GroupId")?)?.id;
    if is_in_use(account, &id) {
        let message = format!("resource {id} has a dependent object");
        return Err(ApiError::bad("DependencyViolation", message));
    }
    account.erase::<SecurityGroup>(&id);
    Ok(Reply::done())
}

fn is_in_use(account: &Account, id: &String) -> bool {
    let stores = &account.stores;
    let others = stores.groups.all().filter(|other| other.id != *id);
    account.is_held(id)
        || (stores.classics.all()).any(|it| it.security_groups.contains(id))
        || (stores.nlbs.all()).any(|it| it.security_groups.contains(id))
        || (account.fleet.all()).any(|it| it.security_groups.contains(id))
        || (others.flat_map(|it| it.ingress.keys())).any(|rule| rule.source == *id)
}

/// A copy, for a write to change.
pub(super) fn named(account: &Account, id: &str) -> Result<SecurityGroup, ApiError> {
    let group = account.stores.groups.known(id);
    (group.map(|it| SecurityGroup::clone(it))).ok_or_else(|| no_such_group(id))
}

fn no_such_group(id: &str) -> ApiError {
    if !id.starts_with("sg-") {
        let message = format!("Invalid id: \"{id}\" (expecting \"sg-...\")");
        return ApiError::bad("InvalidGroupId.Malformed", message);
    }
    let message = format!("The security group '{id}' does not exist");
    ApiError::bad("InvalidGroup.NotFound", message)
}

/// Names and descriptions, those of rules too.
pub(super) fn check_text(what: &str, text: &str) -> Result<(), ApiError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || ". _-:/()#,@[]+=&;{}!$*".contains(c);
    if text.len() > 255 || !text.chars().all(allowed) {
        return Err(ApiError::invalid_value(format!("Invalid {what}: {text}")));
    }
    Ok(())
}

fn matches(filter: &Filter, group: &SecurityGroup) -> bool {
    let rules = group.ingress.keys();
    match filter.name.as_str() {
        "description" => filter.matches(&group.description),
        "group-id" => filter.matches(&group.id),
        "group-name" => filter.matches(&group.name),
        "ip-permission.cidr" | "ip-permission.group-id" => {
            filter.matches_any(rules.map(|rule| &rule.source))
        }
        "ip-permission.protocol" => filter.matches_any(rules.map(|rule| &rule.protocol)),
        "vpc-id" => filter.matches(&group.vpc_id),
        _ => filter.matches_tags(&group.tags),
    }
}

/// Rules that share protocol and ports are merged into one permission.
fn write_rules(xml: &mut Xml, name: &str, rules: &BTreeMap<Rule, String>) {
    let mut merged = BTreeMap::<_, Vec<_>>::new();
    for (rule, description) in rules {
        let sources = merged.entry((&rule.protocol, rule.from, rule.to));
        sources.or_default().push((&rule.source, description));
    }
    xml.set(name, merged, |xml, ((protocol, from, to), sources)| {
        xml.text("ipProtocol", protocol);
        if protocol != "-1" {
            xml.value("fromPort", from);
            xml.value("toPort", to);
        }
        for (list, field) in [
            ("groups", "groupId"),
            ("ipRanges", "cidrIp"),
            ("ipv6Ranges", "cidrIpv6"),
            ("prefixListIds", "prefixListId"),
        ] {
            let of_kind = sources.iter().filter(|(it, _)| field_of(it) == field);
            xml.set(list, of_kind, |xml, (source, description)| {
                xml.text(field, source);
                if field == "groupId" {
                    xml.text("userId", ACCOUNT);
                }
                if !description.is_empty() {
                    xml.text("description", description);
                }
            });
        }
    });
}

pub(super) fn field_of(source: &str) -> &'static str {
    match source.split_once('-') {
        Some(("sg", _)) => "groupId",
        Some(("pl", _)) => "prefixListId",
        _ if source.contains(':') => "cidrIpv6",
        _ => "cidrIp",
    }
}
