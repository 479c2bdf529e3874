//! Upstream's command line, read as Go's pflag reads it.

use std::ops::Range;

/// Their values may begin with a dash.
const ALWAYS_VALUED: [&str; 2] = ["controllers", "tags"];

pub struct Flag {
    /// Without dashes in front.
    pub name: String,
    pub value: String,
    /// The one or two words that it takes up.
    pub words: Range<usize>,
}

pub struct Arguments(pub Vec<Flag>);

impl Arguments {
    /// Upstream takes no positional argument, so a plain word after a flag is that flag's value.
    pub fn parse(words: &[String]) -> Self {
        let mut flags = Vec::new();
        let mut words = words.iter().enumerate().peekable();
        while let Some((at, word)) = words.next() {
            if !word.starts_with('-') {
                continue;
            }
            let word = word.trim_start_matches('-');
            let (name, value, count) = match word.split_once('=') {
                Some((name, value)) => (name, value, 1),
                None => match words
                    .next_if(|(_, next)| ALWAYS_VALUED.contains(&word) || !next.starts_with('-'))
                {
                    Some((_, value)) => (word, value.as_str(), 2),
                    None => (word, "true", 1),
                },
            };
            flags.push(Flag {
                name: name.replace('_', "-"),
                value: value.to_owned(),
                words: at..at + count,
            });
        }
        Self(flags)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.0.iter().filter(move |flag| flag.name == name);
        named.map(|flag| flag.value.as_str())
    }

    /// The last one given, unless that is empty.
    pub fn value(&self, name: &str) -> Option<&str> {
        let last = self.0.iter().rfind(|flag| flag.name == name)?;
        Some(last.value.as_str()).filter(|value| !value.is_empty())
    }

    /// For a switch that is on unless it is turned off.
    pub fn is_off(&self, name: &str) -> bool {
        let value = self.value(name).unwrap_or_default().to_lowercase();
        matches!(value.as_str(), "false" | "f" | "0")
    }

    /// The items of every `--controllers`.
    pub fn controllers(&self) -> Vec<&str> {
        let lists = Vec::from_iter(self.all("controllers"));
        if lists.is_empty() {
            return vec!["*"];
        }
        let items = lists.into_iter().flat_map(|list| list.split(','));
        let items = items.map(|item| item.trim().trim_matches('"'));
        items.filter(|item| !item.is_empty()).collect()
    }

    /// The first mention wins, and `*` covers every controller but tagging.
    pub fn runs(&self, controller: &str) -> bool {
        let items = self.controllers();
        match items.iter().find(|it| controller_name(it) == controller) {
            Some(mention) => !mention.starts_with('-'),
            None => controller != "tagging" && items.contains(&"*"),
        }
    }
}

/// The short name of the controller that an item of `--controllers` turns on or off.
pub fn controller_name(item: &str) -> &str {
    match item.trim_start_matches('-') {
        "cloud-node-controller" => "cloud-node",
        "cloud-node-lifecycle-controller" => "cloud-node-lifecycle",
        "node-route-controller" => "route",
        "service-lb-controller" => "service",
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Arguments {
        Arguments::parse(&Vec::from_iter(line.split_whitespace().map(String::from)))
    }

    #[test]
    fn every_spelling_of_a_flag_is_read_and_the_last_wins() {
        let flags = parse("/bin/ccm --cluster_cidr a --leader-elect -v 2 --cluster-cidr=b=c --x=");
        assert_eq!(Vec::from_iter(flags.all("cluster-cidr")), ["a", "b=c"]);
        assert_eq!(flags.value("cluster-cidr"), Some("b=c"));
        assert_eq!((flags.value("v"), flags.value("x")), (Some("2"), None));
        assert_eq!(flags.0[0].words, 1..3);
        assert!(!flags.is_off("leader-elect") && !flags.is_off("unnamed"));
        for off in ["false", "False", "0", "F"] {
            assert!(parse(&format!("--leader-elect={off}")).is_off("leader-elect"));
        }
    }

    #[test]
    fn controllers_follow_upstreams_defaults_and_aliases() {
        for (line, expected) in [
            ("", "route service"),
            ("--controllers=*,tagging", "route service tagging"),
            ("--controllers -node-route-controller,*", "service"),
            ("--controllers=route,-route", "route"),
            ("--controllers=-service --controllers=*", "route"),
            ("--controllers=service-lb-controller", "service"),
            ("--controllers=", ""),
        ] {
            let flags = parse(line);
            let on = ["route", "service", "tagging"].into_iter();
            let on = Vec::from_iter(on.filter(|name| flags.runs(name)));
            assert_eq!(on.join(" "), expected, "{line}");
        }
    }
}
