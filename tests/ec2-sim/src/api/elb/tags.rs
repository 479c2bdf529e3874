//! Tags, which both APIs write and limit alike.

use super::{check_quota, invalid};
use crate::api::{ApiError, Reply};
use crate::{Request, Tags};

const MAX_TAGS: usize = 50;
const MAX_DESCRIBED: usize = 20;

/// Adds the request's `Tags`.
pub(super) fn add(request: &Request, tags: &mut Tags) -> Result<(), ApiError> {
    let given = request.pairs("Tags.member", "Key", "Value");
    let allowed = |c: char| c.is_alphanumeric() || " _.:/=+-@".contains(c);
    for (n, (key, value)) in given.iter().enumerate() {
        let fits = (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
        if !fits || key.starts_with("aws:") || !key.chars().chain(value.chars()).all(allowed) {
            return Err(invalid(format!("The tag '{key}' is not valid")));
        }
        if given[..n].iter().any(|(other, _)| other == key) {
            let message = format!("The tag key '{key}' is given more than once");
            return Err(ApiError::bad("DuplicateTagKeys", message));
        }
        tags.insert((*key).into(), (*value).into());
    }
    check_quota(tags.len(), MAX_TAGS, "TooManyTags", "tags")
}

pub(super) fn given(request: &Request) -> Result<Tags, ApiError> {
    let mut tags = Tags::new();
    add(request, &mut tags).map(|()| tags)
}

/// The tags of each resource in the list `parameter`, which the reply calls `field`.
pub(super) fn describe(
    request: &Request,
    parameter: &str,
    field: &'static str,
    tags_of: impl Fn(&str) -> Result<Tags, ApiError>,
) -> Result<Reply, ApiError> {
    let names = request.members(parameter);
    if !(1..=MAX_DESCRIBED).contains(&names.len()) {
        return Err(invalid(format!("{parameter} takes 1 to {MAX_DESCRIBED}")));
    }
    let described = (names.into_iter()).map(|name| Ok((name.to_owned(), tags_of(name)?)));
    let described = described.collect::<Result<Vec<_>, ApiError>>()?;
    Ok(Reply::new(described.len(), move |xml| {
        xml.members("TagDescriptions", described, |xml, (name, tags)| {
            xml.text(field, &name);
            xml.pairs("Tags", &tags);
        });
    }))
}
