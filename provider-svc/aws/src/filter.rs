//! Filters whose values match themselves and nothing else.

use aws_sdk_ec2::types::Filter;

/// How many values the filters of one request may have between them.
pub(crate) const MAX_VALUES: usize = 200;
const MAX_VALUE_LENGTH: usize = 255;

pub(crate) fn exactly(name: &str, values: impl IntoIterator<Item: AsRef<str>>) -> Filter {
    let values = values.into_iter().map(|value| escape(value.as_ref()));
    Filter::builder()
        .name(name)
        .set_values(Some(values.collect()))
        .build()
}

/// Whether EC2 takes this as an ID, address or name. One that it refuses fails the whole request.
pub(crate) fn is_sendable(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_graphic())
        && (1..=MAX_VALUE_LENGTH).contains(&escape(value).len())
}

fn escape(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('*', r"\*")
        .replace('?', r"\?")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_and_backslashes_are_escaped() {
        let filter = exactly("private-dns-name", ["a*", "b?", r"c\*", "plain"]);
        assert_eq!(filter.values(), [r"a\*", r"b\?", r"c\\\*", "plain"]);
    }

    #[test]
    fn length_is_judged_after_escaping() {
        assert!(is_sendable(&"a".repeat(255)));
        for value in ["*".repeat(128), String::new(), "a\0".into(), "é".into()] {
            assert!(!is_sendable(&value), "{value:?}");
        }
    }
}
