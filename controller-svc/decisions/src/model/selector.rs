//! Kubernetes label selectors, applied here and not by the API server: a Node that leaves the
//! selection must be seen to turn Foreign, not to vanish.

use std::{str::FromStr, sync::LazyLock};

use regex::Regex;

use super::TextMap;

/// Empty, it selects every Node.
#[derive(Clone, Debug, Default)]
pub struct NodeSelector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// `None` is any value.
    values: Option<Vec<String>>,
    negated: bool,
}

impl NodeSelector {
    pub fn matches(&self, labels: &TextMap) -> bool {
        self.0.iter().all(|requirement| {
            let holds = labels.get(&requirement.key).is_some_and(|value| {
                let allowed = requirement.values.as_ref();
                allowed.is_none_or(|allowed| allowed.iter().any(|one| one == value))
            });
            holds != requirement.negated
        })
    }
}

impl FromStr for NodeSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|character| {
            in_set = character == '(' || (in_set && character != ')');
            character == ',' && !in_set
        });
        let parse = |term: &str| {
            Requirement::parse(term.trim()).ok_or_else(|| {
                format!(
                    "{term:?} is none of key, !key, key=value, key!=value, key in (a,b) and key notin (a,b)"
                )
            })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        static TERM: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(
                r"(?x-u) ^ (?: !\s*(?P<absent>\w[\w./-]*) | (?P<key>\w[\w./-]*)
                    (?: \s*(?P<compare>==?|!=)\s*(?P<value>[\w.-]*)
                      | \s+(?P<test>in|notin)\s*\((?P<set>\s*[\w.-]*\s*(?:,\s*[\w.-]*\s*)*)\) )? ) $",
            )
            .ok()
        });
        let found = TERM.as_ref()?.captures(term)?;
        let part = |name| found.name(name).map(|part| part.as_str());
        let values = part("value").or(part("set"));
        Some(Self {
            key: part("key").or(part("absent"))?.to_owned(),
            values: values.map(|set| set.split(',').map(|one| one.trim().to_owned()).collect()),
            negated: part("absent").is_some()
                || part("compare") == Some("!=")
                || part("test") == Some("notin"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_selects_as_kubectl_does() {
        let labels = TextMap::from_iter([("example.com/pool", "a"), ("empty", "")]);
        for (selector, selected) in [
            ("", true),
            ("example.com/pool", true),
            ("!example.com/pool", false),
            ("example.com/pool = a, empty=", true),
            ("example.com/pool==b", false),
            ("missing!=a", true),
            ("example.com/pool in (b, a),!missing", true),
            ("example.com/pool notin (a,b)", false),
            ("missing notin (a)", true),
            ("missing in (a)", false),
        ] {
            let parsed: NodeSelector = selector.parse().unwrap();
            assert_eq!(parsed.matches(&labels), selected, "{selector}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for selector in [
            "a,",
            "=b",
            "a in (b",
            "a in (b c)",
            "a b",
            "!a=b",
            "a=b=c",
            "a>1",
        ] {
            assert!(selector.parse::<NodeSelector>().is_err(), "{selector}");
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let mut random = fastrand::Rng::with_seed(7);
        let parts = [
            "a", "é", "!", "=", ",", "(", ")", " in ", " notin", " ", "\0", "/",
        ];
        let mut accepted = 0;
        for _ in 0..5000 {
            let text: String = (0..random.usize(..8))
                .map(|_| parts[random.usize(..parts.len())])
                .collect();
            accepted += usize::from(text.parse::<NodeSelector>().is_ok());
        }
        assert!((1..5000).contains(&accepted));
    }
}
