//! `MaxResults` and `NextToken`.

use std::ops::RangeInclusive;

use super::ApiError;
use crate::request::Request;
use crate::settings::Paging;
use crate::xml::Xml;

/// Tokens are one of these and the last ID served.
const AFTER_PAGE: &str = "page:";
const AFTER_EMPTY_PAGE: &str = "empty:";

/// Where a listing goes on, and for how many items.
pub(super) struct Cursor<'a> {
    pub(super) after: &'a str,
    length: usize,
}

pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    next_token: Option<String>,
}

impl<'a> Cursor<'a> {
    /// `ids` names the list of IDs that cannot be combined with `MaxResults`.
    pub(super) fn parse(
        request: &'a Request,
        ids: &str,
        allowed: RangeInclusive<usize>,
        default_length: usize,
        paging: Paging,
    ) -> Result<Self, ApiError> {
        let by_id = request.param(&format!("{ids}.1")).is_some();
        let asked = match request.param("MaxResults") {
            None if by_id => {
                return Ok(Self {
                    after: "",
                    length: usize::MAX,
                });
            }
            None => default_length,
            Some(_) if by_id => {
                let message = format!("The parameter {ids} cannot be used with MaxResults");
                return Err(ApiError::bad("InvalidParameterCombination", message));
            }
            Some(text) => text
                .parse()
                .ok()
                .filter(|n| allowed.contains(n))
                .ok_or_else(|| {
                    let message = format!("Value ( {text} ) for MaxResults is not in {allowed:?}");
                    ApiError::invalid_value(message)
                })?,
        };
        let token = request.param("NextToken").unwrap_or(AFTER_PAGE);
        let after = token
            .strip_prefix(AFTER_PAGE)
            .or(token.strip_prefix(AFTER_EMPTY_PAGE));
        let after = after.ok_or_else(|| {
            ApiError::bad(
                "InvalidPaginationToken",
                format!("Invalid pagination token: {token}"),
            )
        })?;
        let length = match paging {
            Paging::Full => asked,
            Paging::ShortAndEmpty(_) if token.starts_with(AFTER_PAGE) => 0,
            Paging::Short(most) | Paging::ShortAndEmpty(most) => asked.min(most.max(1)),
        };
        Ok(Self { after, length })
    }

    /// The first of `rest`, which follows `after` in order of ID. A full page always gets a
    /// token, even if it is the last.
    pub(super) fn page<T>(&self, rest: impl Iterator<Item = T>, id: fn(&T) -> &str) -> Page<T> {
        let items: Vec<T> = rest.take(self.length).collect();
        let next_token = (items.len() == self.length).then(|| match items.last() {
            Some(last) => format!("{AFTER_PAGE}{}", id(last)),
            None => format!("{AFTER_EMPTY_PAGE}{}", self.after),
        });
        Page { items, next_token }
    }
}

impl<T> Page<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(Vec<T>) -> Vec<U>) -> Page<U> {
        Page {
            items: convert(self.items),
            next_token: self.next_token,
        }
    }

    pub(super) fn render(self, xml: &mut Xml, name: &str, item: impl Fn(&mut Xml, T)) {
        xml.set(name, self.items, item);
        if let Some(token) = self.next_token {
            xml.text("nextToken", &token);
        }
    }
}
