//! Upstream's tagging flags, and the marker that it computes from them.

use std::{collections::BTreeMap, num::NonZeroUsize};

use md5::{Digest, Md5};

use crate::values::rate;

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The tagging controller")]
pub struct TaggingFlags {
    /// Tags to keep on every Node's instance; repeatable
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_tags)]
    tags: Vec<Tags>,

    /// What to tag
    #[arg(long, value_name = "KIND", default_value = "instance", value_parser = ["instance"])]
    resources: Vec<String>,

    /// Instances tagged a second; limits only together with the burst limit
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = rate)]
    pub tagging_controller_rate_limit: f64,

    /// Instances tagged at once; limits only together with the rate limit
    #[arg(long, value_name = "N", default_value = "0")]
    pub tagging_controller_burst_limit: u32,

    /// How many marker labels are written at once
    #[arg(long, value_name = "N", default_value = "100")]
    pub tagging_controller_concurrent_node_syncs: NonZeroUsize,

    /// Has no effect: tagging is always batched
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    pub tagging_controller_enable_batching: Option<bool>,
}

impl TaggingFlags {
    /// The last value of a key wins.
    pub fn tags(&self) -> Tags {
        self.tags.clone().into_iter().flatten().collect()
    }
}

/// Whole `key=value` strings are sorted, which is not the order of their keys.
pub fn marker(tags: &Tags) -> String {
    let mut pairs = Vec::from_iter(tags.iter().map(|(key, value)| format!("{key}={value}")));
    pairs.sort();
    hex::encode(Md5::digest(pairs.join(",")))
}

/// Reads what Go's pflag does: a lone pair may hold commas, and several are a line of CSV.
fn parse_tags(text: &str) -> Result<Tags, String> {
    let pairs = match text.matches('=').count() {
        1 => vec![text.trim_matches('"').to_owned()],
        _ => csv_fields(text)?,
    };
    let parse = |pair: &String| match pair.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err(format!("{pair:?} is not KEY=VALUE")),
    };
    pairs.iter().map(parse).collect()
}

fn csv_fields(line: &str) -> Result<Vec<String>, String> {
    let (mut fields, mut field, mut quoted) = (Vec::new(), String::new(), false);
    let mut letters = line.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '"' if quoted && letters.next_if_eq(&'"').is_some() => field.push('"'),
            '"' if quoted && letters.peek().is_none_or(|next| *next == ',') => quoted = false,
            '"' if !quoted && field.is_empty() => quoted = true,
            '"' => return Err("quotes go round a whole pair, as in \"key=a,b\"".into()),
            ',' if !quoted => fields.push(std::mem::take(&mut field)),
            _ => field.push(letter),
        }
    }
    if quoted {
        return Err("a quote is not closed".into());
    }
    fields.push(field);
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marker_sorts_pairs_and_not_keys() {
        // printf 'a-b=2,a=1,c=' | md5sum
        let tags = parse_tags("c=,a=1,a-b=2").unwrap();
        assert_eq!(marker(&tags), "63c58583682bdb039ad355020e58daa5");
    }

    #[test]
    fn tags_read_as_upstream_reads_them() {
        let cases: [(&str, &[(&str, &str)]); 6] = [
            ("a=1,b=", &[("a", "1"), ("b", "")]),
            ("a=1,2", &[("a", "1,2")]),
            ("\"a=1\"", &[("a", "1")]),
            ("a=b=c, d=e", &[(" d", "e"), ("a", "b=c")]),
            ("\"a=1,\"\"2\"\"\",b=3", &[("a", "1,\"2\""), ("b", "3")]),
            ("a=1,a=2", &[("a", "2")]),
        ];
        for (text, expected) in cases {
            let tags = parse_tags(text).unwrap();
            let tags = Vec::from_iter(tags.iter().map(|(key, value)| (&**key, &**value)));
            assert_eq!(tags, expected, "{text}");
        }
        for text in [
            "",
            "a",
            "=1",
            "a=1,b=2,",
            "a=1,b,c=2",
            "a=\"1\",b=2",
            "\"a=1,b=2",
        ] {
            assert!(parse_tags(text).is_err(), "{text}");
        }
    }
}
