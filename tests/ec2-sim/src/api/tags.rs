//! `CreateTags` and `DeleteTags`, for instances and security groups.

use std::collections::BTreeMap;

use super::{ApiError, Reply, groups, named_instances, required_list};
use crate::account::Account;
use crate::{Request, Tags};

const MAX_TAGS: usize = 50;
const MAX_KEY_LENGTH: usize = 128;
const MAX_VALUE_LENGTH: usize = 256;

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let given = given_tags(request, "Tag")?;
    if given.is_empty() {
        return Err(ApiError::missing("Tag"));
    }
    rewrite(account, request, |tags| {
        tags.extend(
            given
                .iter()
                .map(|(key, value)| ((*key).into(), value.unwrap_or("").into())),
        );
    })
}

pub(super) fn delete(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let given = given_tags(request, "Tag")?;
    let goes = |key: &str, value: &str| match given.get(key) {
        Some(only_value) => only_value.is_none_or(|only| only == value),
        // A request that names no tag deletes them all.
        None => given.is_empty() && !is_reserved(key),
    };
    rewrite(account, request, |tags| {
        tags.retain(|key, value| !goes(key, value))
    })
}

pub(super) fn at_creation(request: &Request) -> Result<Tags, ApiError> {
    let given = given_tags(request, "TagSpecification.1.Tag")?.into_iter();
    Ok((given.map(|(key, value)| (key.into(), value.unwrap_or("").into()))).collect())
}

/// Changes all the named resources or none.
fn rewrite(
    account: &mut Account,
    request: &Request,
    edit: impl Fn(&mut BTreeMap<String, String>),
) -> Result<Reply, ApiError> {
    let ids = required_list(request, "ResourceId")?;
    let (group_ids, ids): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| id.starts_with("sg-"));
    let groups = group_ids.into_iter().map(|id| groups::named(account, id));
    let groups = groups.collect::<Result<Vec<_>, _>>()?;
    let of_instances = named_instances(account, &ids)?
        .into_iter()
        .map(|it| &it.tags);
    for tags in of_instances.chain(groups.iter().map(|it| &it.tags)) {
        let mut tags = tags.clone();
        edit(&mut tags);
        if tags.keys().filter(|key| !is_reserved(key)).count() > MAX_TAGS {
            let message = "The maximum number of Tags for a resource has been reached.";
            return Err(ApiError::bad("TagLimitExceeded", message));
        }
    }
    for mut group in groups {
        edit(&mut group.tags);
        account.write(group);
    }
    for id in ids {
        account
            .fleet
            .update(id, account.settings.write_lag, |instance| {
                edit(&mut instance.tags)
            });
    }
    Ok(Reply::done())
}

fn given_tags<'a>(
    request: &'a Request,
    list: &str,
) -> Result<BTreeMap<&'a str, Option<&'a str>>, ApiError> {
    let tag = |n| {
        Some((
            request.param(&format!("{list}.{n}.Key"))?,
            request.param(&format!("{list}.{n}.Value")),
        ))
    };
    let tags: BTreeMap<_, _> = (1..).map_while(tag).collect();
    for (key, value) in &tags {
        if is_reserved(key) {
            return Err(ApiError::invalid_value(
                "Tag keys starting with 'aws:' are reserved",
            ));
        }
        let value_fits = value.unwrap_or("").chars().count() <= MAX_VALUE_LENGTH;
        if !(1..=MAX_KEY_LENGTH).contains(&key.chars().count()) || !value_fits {
            return Err(ApiError::invalid_value(format!(
                "Tag '{key}' has an invalid length"
            )));
        }
    }
    Ok(tags)
}

fn is_reserved(key: &str) -> bool {
    key.starts_with("aws:")
}
