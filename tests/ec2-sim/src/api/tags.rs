//! `CreateTags` and `DeleteTags`, for instances.

use std::collections::BTreeMap;

use super::{ApiError, Reply, named_instances, required_list};
use crate::Request;
use crate::account::Account;

const MAX_TAGS: usize = 50;
const MAX_KEY_LENGTH: usize = 128;
const MAX_VALUE_LENGTH: usize = 256;

pub(super) fn create(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let given = given_tags(request)?;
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
    let given = given_tags(request)?;
    let goes = |key: &str, value: &str| match given.get(key) {
        Some(only_value) => only_value.is_none_or(|only| only == value),
        // A request that names no tag deletes them all.
        None => given.is_empty() && !is_reserved(key),
    };
    rewrite(account, request, |tags| {
        tags.retain(|key, value| !goes(key, value))
    })
}

/// Changes all the named instances or none.
fn rewrite(
    account: &mut Account,
    request: &Request,
    edit: impl Fn(&mut BTreeMap<String, String>),
) -> Result<Reply, ApiError> {
    let ids = required_list(request, "ResourceId")?;
    for instance in named_instances(account, &ids)? {
        let mut tags = instance.tags.clone();
        edit(&mut tags);
        if tags.keys().filter(|key| !is_reserved(key)).count() > MAX_TAGS {
            let message = "The maximum number of Tags for a resource has been reached.";
            return Err(ApiError::bad("TagLimitExceeded", message));
        }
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

fn given_tags(request: &Request) -> Result<BTreeMap<&str, Option<&str>>, ApiError> {
    let tag = |n| {
        Some((
            request.param(&format!("Tag.{n}.Key"))?,
            request.param(&format!("Tag.{n}.Value")),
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
