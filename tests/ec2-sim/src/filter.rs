//! `Filter.N`: its limits and its wildcards.

use std::collections::{BTreeMap, HashSet};

use crate::api::ApiError;
use crate::request::Request;

const MAX_FILTERS: usize = 50;
const MAX_VALUES: usize = 200;
const MAX_VALUE_LENGTH: usize = 255;

#[derive(Clone, Copy)]
enum Token {
    Literal(char),
    /// `?`, which in EC2 also matches nothing.
    AtMostOne,
    AnyRun,
}

pub(crate) struct Filter {
    pub(crate) name: String,
    exact: HashSet<String>,
    patterns: Vec<Vec<Token>>,
}

impl Filter {
    /// The request's filters, each of which must be on a tag or among `known`.
    pub(crate) fn parse_all(request: &Request, known: &[&str]) -> Result<Vec<Self>, ApiError> {
        let filters = request.filters();
        let values = || filters.iter().flat_map(|(_, values)| values);
        let exceeded = |message: String| Err(ApiError::bad("FilterLimitExceeded", message));
        if filters.len() > MAX_FILTERS {
            return exceeded(format!("The maximum number of filters is {MAX_FILTERS}"));
        }
        if values().count() > MAX_VALUES {
            return exceeded(format!(
                "The maximum number of filter values specified on a single call is {MAX_VALUES}"
            ));
        }
        if values().any(|value| value.chars().count() > MAX_VALUE_LENGTH) {
            return exceeded(format!(
                "The maximum length of a filter value is {MAX_VALUE_LENGTH}"
            ));
        }
        let parse = |(name, values): &(&str, Vec<&str>)| {
            if !(known.contains(name) || *name == "tag-key" || name.starts_with("tag:")) {
                return Err(ApiError::invalid_value(format!(
                    "The filter '{name}' is invalid"
                )));
            }
            Ok(Self::new(name, values))
        };
        filters.iter().map(parse).collect()
    }

    pub(crate) fn new(name: &str, values: &[&str]) -> Self {
        let mut filter = Self {
            name: name.into(),
            exact: HashSet::new(),
            patterns: Vec::new(),
        };
        for tokens in values.iter().map(|value| tokenize(value)) {
            if tokens
                .iter()
                .all(|token| matches!(token, Token::Literal(_)))
            {
                filter.exact.insert(literal_prefix(&tokens));
            } else {
                filter.patterns.push(tokens);
            }
        }
        filter
    }

    /// Whatever matches starts with one of these.
    pub(crate) fn literal_prefixes(&self) -> impl Iterator<Item = String> {
        self.exact
            .iter()
            .cloned()
            .chain(self.patterns.iter().map(|tokens| literal_prefix(tokens)))
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.exact.contains(text) || self.patterns.iter().any(|tokens| glob(tokens, text))
    }

    pub(crate) fn matches_any(&self, mut texts: impl Iterator<Item = impl ToString>) -> bool {
        texts.any(|text| self.matches(&text.to_string()))
    }

    /// The verdict of a `tag:<key>` or `tag-key` filter.
    pub(crate) fn matches_tags(&self, tags: &BTreeMap<String, String>) -> bool {
        match self.name.strip_prefix("tag:") {
            Some(key) => tags.get(key).is_some_and(|value| self.matches(value)),
            None => tags.keys().any(|key| self.matches(key)),
        }
    }
}

fn tokenize(value: &str) -> Vec<Token> {
    let mut chars = value.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(next) = chars.next() {
        tokens.push(match next {
            '*' => Token::AnyRun,
            '?' => Token::AtMostOne,
            '\\' => Token::Literal(chars.next_if(|c| "*?\\".contains(*c)).unwrap_or('\\')),
            other => Token::Literal(other),
        });
    }
    tokens
}

fn literal_prefix(tokens: &[Token]) -> String {
    let literal = |token: &Token| match token {
        Token::Literal(c) => Some(*c),
        _ => None,
    };
    tokens.iter().map_while(literal).collect()
}

/// Tracks every offset of `text` that the tokens so far can reach, so it never backtracks.
fn glob(tokens: &[Token], text: &str) -> bool {
    let after = |offset: usize| {
        text[offset..]
            .chars()
            .next()
            .map(|c| (c, offset + c.len_utf8()))
    };
    let mut offsets = vec![0];
    for token in tokens {
        let Some(&lowest) = offsets.first() else {
            return false;
        };
        let stepped = offsets.iter().filter_map(|offset| after(*offset));
        offsets = match token {
            Token::Literal(wanted) => stepped.filter(|(c, _)| c == wanted).map(|s| s.1).collect(),
            Token::AtMostOne => stepped
                .map(|s| s.1)
                .chain(offsets.iter().copied())
                .collect(),
            Token::AnyRun => (lowest..=text.len())
                .filter(|o| text.is_char_boundary(*o))
                .collect(),
        };
        offsets.sort_unstable();
        offsets.dedup();
    }
    offsets.last() == Some(&text.len())
}
