//! Security groups, and the rules that a load balancer needs in them. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

use ipnet::Ipv4Net;

const CLIENT: &str = "kubernetes.io/rule/nlb/client=";
const HEALTH: &str = "kubernetes.io/rule/nlb/health=";
const MTU: &str = "kubernetes.io/rule/nlb/mtu";

/// An inbound rule with a single source. Those from IPv6 ranges and prefix lists are not read,
/// and so never touched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rule {
    /// In lower case; `-1` is every protocol.
    pub protocol: String,
    pub ports: Option<(i32, i32)>,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Range(Ipv4Net),
    Group(String),
}

/// With their descriptions, which are no part of what a rule is.
pub(super) type Rules = BTreeMap<Rule, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Group {
    pub id: String,
    pub name: String,
    pub description: String,
    pub cluster_tagged: bool,
    pub retired_from: Option<String>,
    pub rules: Rules,
}

/// What one load balancer needs on the Nodes' groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Needs {
    pub rules: Rules,
    /// Neither added nor removed.
    pub tolerated: BTreeSet<Rule>,
    /// A Classic one's security groups. One rule that names the first does in place of `rules`.
    pub sources: Vec<String>,
}

impl Rule {
    /// `protocol` is a listener's or a target group's.
    pub fn port(protocol: &str, port: i32, range: Ipv4Net) -> Self {
        Self {
            protocol: if protocol == "UDP" { "udp" } else { "tcp" }.to_owned(),
            ports: Some((port, port)),
            source: Source::Range(range),
        }
    }

    /// ICMP's "fragmentation needed", for the discovery of a path's MTU.
    pub fn mtu(source: Source) -> Self {
        Self {
            protocol: "icmp".to_owned(),
            ports: Some((3, 4)),
            source,
        }
    }

    pub fn all_from(group: &str) -> Self {
        Self {
            protocol: "-1".to_owned(),
            ports: None,
            source: Source::Group(group.to_owned()),
        }
    }

    pub fn names(&self, group: &str) -> bool {
        matches!(&self.source, Source::Group(id) if id == group)
    }

    /// Its port, if it is for one of TCP or UDP.
    pub fn single_port(&self) -> Option<i32> {
        let (from, to) = self.ports?;
        (from == to && matches!(&*self.protocol, "tcp" | "udp")).then_some(from)
    }

    pub fn is_from_anywhere(&self) -> bool {
        self.source == Source::Range(Ipv4Net::default())
    }
}

impl Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ports {
            None if self.protocol == "-1" => write!(out, "everything")?,
            None => write!(out, "protocol {}", self.protocol)?,
            Some((from, to)) if from == to => write!(out, "{} {from}", self.protocol)?,
            Some((from, to)) => write!(out, "{} {from}-{to}", self.protocol)?,
        }
        match &self.source {
            Source::Range(range) => write!(out, " from {range}"),
            Source::Group(id) => write!(out, " from {id}"),
        }
    }
}

/// The NLB that a rule's description names.
pub(super) fn owner(description: &str) -> Option<&str> {
    (description.strip_prefix(CLIENT)).or(health_owner(description))
}

pub(super) fn health_owner(description: &str) -> Option<&str> {
    description.strip_prefix(HEALTH)
}

/// Each of the ports, given with its protocol, from each of the ranges.
pub(super) fn openings<'a>(
    ports: impl IntoIterator<Item = (&'a str, i32)>,
    ranges: &BTreeSet<Ipv4Net>,
) -> BTreeSet<Rule> {
    let from_each = |(protocol, port): (&'a str, i32)| {
        (ranges.iter()).map(move |range| Rule::port(protocol, port, *range))
    };
    ports.into_iter().flat_map(from_each).collect()
}

impl Group {
    pub fn rules_of<'a>(&'a self, balancer: &'a str) -> impl Iterator<Item = &'a Rule> {
        let rules = self.rules.iter();
        rules.filter_map(move |(rule, it)| (owner(it) == Some(balancer)).then_some(rule))
    }

    pub fn client_rules_of<'a>(&'a self, balancer: &'a str) -> impl Iterator<Item = &'a Rule> {
        (self.rules_of(balancer)).filter(|rule| self.rules[*rule].starts_with(CLIENT))
    }

    pub fn health_rules_of<'a>(&'a self, balancer: &'a str) -> impl Iterator<Item = &'a Rule> {
        (self.rules_of(balancer)).filter(|rule| self.rules[*rule].starts_with(HEALTH))
    }

    pub fn admits(&self, group: &str) -> bool {
        self.rules.keys().any(|rule| rule.names(group))
    }

    /// Those shaped like ours in a load balancer's own group: with no description, from a range,
    /// and for one port or for MTU discovery.
    pub fn plain_rules(&self) -> impl Iterator<Item = &Rule> {
        let plain = self.rules.iter().filter(|(rule, description)| {
            description.is_empty()
                && matches!(rule.source, Source::Range(_))
                && (rule.single_port().is_some() || **rule == Rule::mtu(rule.source.clone()))
        });
        plain.map(|(rule, _)| rule)
    }

    /// Each source range of a Service's has one, and one that a person adds hardly ever does.
    pub fn has_mtu_rule_for(&self, rule: &Rule) -> bool {
        self.rules.contains_key(&Rule::mtu(rule.source.clone()))
    }

    /// `going`, with the MTU rules that no client's rule will be left for.
    pub fn with_idle_mtu_rules(&self, mut going: BTreeSet<Rule>) -> BTreeSet<Rule> {
        let clients = self.rules.iter().filter(|(_, it)| it.starts_with(CLIENT));
        let staying = clients.filter(|(rule, _)| !going.contains(rule));
        let in_use = BTreeSet::from_iter(staying.map(|(rule, _)| &rule.source));
        if going.iter().any(|it| matches!(it.source, Source::Range(_))) {
            let idle = (self.rules.iter())
                .filter(|(rule, it)| *it == MTU && !in_use.contains(&rule.source));
            going.extend(idle.map(|(rule, _)| rule.clone()));
        }
        going
    }
}

impl Needs {
    /// An NLB's: its clients' rules, and one for each health port from each of its subnets.
    pub fn of_network(
        balancer: &str,
        clients: BTreeSet<Rule>,
        health_ports: &BTreeSet<i32>,
        subnets: &BTreeSet<Ipv4Net>,
    ) -> Self {
        let (mut needs, anywhere) = (Self::default(), Ipv4Net::default());
        let only_anywhere = clients.iter().all(Rule::is_from_anywhere);
        for port in health_ports {
            let rules = openings([("TCP", *port)], subnets).into_iter();
            match only_anywhere && clients.contains(&Rule::port("TCP", *port, anywhere)) {
                true => needs.tolerated.extend(rules),
                false => (needs.rules).extend(rules.map(|it| (it, format!("{HEALTH}{balancer}")))),
            }
        }
        let described = |rule| (rule, format!("{CLIENT}{balancer}"));
        needs.rules.extend(clients.into_iter().map(described));
        needs
    }

    /// What must be added to one of the Nodes' groups.
    pub fn missing_from(&self, group: &Group) -> Rules {
        if let Some(first) = self.sources.first() {
            let opens_all = |id: &String| group.rules.contains_key(&Rule::all_from(id));
            return match group.admits(first) || self.sources.iter().any(opens_all) {
                true => Rules::new(),
                false => Rules::from([(Rule::all_from(first), String::new())]),
            };
        }
        let mut missing = self.rules.clone();
        missing.retain(|rule, _| !group.rules.contains_key(rule));
        for (rule, description) in &self.rules {
            let mtu = Rule::mtu(rule.source.clone());
            let description = group.rules.get(rule).unwrap_or(description);
            if description.starts_with(CLIENT) && !group.rules.contains_key(&mtu) {
                missing.insert(mtu, MTU.to_owned());
            }
        }
        missing
    }

    /// Whether the load balancer would lose by this rule's removal.
    pub fn relies_on(&self, rule: &Rule) -> bool {
        self.rules.contains_key(rule) || self.sources.iter().any(|id| rule.names(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balancing::model::join;

    fn ranges(texts: &[&str]) -> BTreeSet<Ipv4Net> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn needs(name: &str, port: i32, from: &[&str], health_port: i32) -> Needs {
        let clients = openings([("TLS", port)], &ranges(from));
        Needs::of_network(
            name,
            clients,
            &[health_port].into(),
            &ranges(&["10.0.1.0/24"]),
        )
    }

    fn group(rules: Rules) -> Group {
        Group {
            rules,
            ..Group::default()
        }
    }

    #[test]
    fn health_rules_are_added_unless_the_port_is_open_to_all() {
        let added = |needs: Needs| join(needs.missing_from(&Group::default()).keys());
        assert_eq!(
            added(needs("a", 30080, &["0.0.0.0/0"], 30080)),
            "icmp 3-4 from 0.0.0.0/0, tcp 30080 from 0.0.0.0/0"
        );
        assert_eq!(
            added(needs("a", 30080, &["192.0.2.0/24"], 30080)),
            "icmp 3-4 from 192.0.2.0/24, tcp 30080 from 10.0.1.0/24, tcp 30080 from 192.0.2.0/24"
        );
    }

    #[test]
    fn a_rule_is_present_whatever_its_description() {
        let needs = needs("a", 30080, &["0.0.0.0/0"], 10256);
        let by_hand = needs.rules.keys().map(|it| (it.clone(), "mine".to_owned()));
        let group = group(by_hand.collect());
        assert_eq!(needs.missing_from(&group), Rules::new());
        assert_eq!(group.rules_of("a").count(), 0);
    }

    #[test]
    fn an_mtu_rule_goes_with_the_last_client_rule_of_its_range() {
        let mut group = Group::default();
        for (name, port, from) in [
            ("a", 1, &["192.0.2.0/24", "198.51.100.0/24"][..]),
            ("b", 2, &["192.0.2.0/24"]),
        ] {
            let missing = needs(name, port, from, port).missing_from(&group);
            group.rules.extend(missing);
        }
        let going = group.with_idle_mtu_rules(group.client_rules_of("a").cloned().collect());
        assert_eq!(
            join(going),
            "icmp 3-4 from 198.51.100.0/24, tcp 1 from 192.0.2.0/24, tcp 1 from 198.51.100.0/24"
        );
    }

    #[test]
    fn a_narrow_rule_counts_only_for_the_first_group() {
        let needs = Needs {
            sources: vec!["sg-own".into(), "sg-extra".into()],
            ..Needs::default()
        };
        let ssh = |id: &str| Rule {
            source: Source::Group(id.into()),
            ..Rule::port("TCP", 22, Ipv4Net::default())
        };
        let missing = |rule| {
            join(
                needs
                    .missing_from(&group([(rule, "".into())].into()))
                    .keys(),
            )
        };
        assert_eq!(missing(ssh("sg-own")), "");
        assert_eq!(missing(Rule::all_from("sg-extra")), "");
        assert_eq!(missing(ssh("sg-extra")), "everything from sg-own");
    }

    #[test]
    fn what_we_would_not_have_made_stays_in_a_load_balancers_group() {
        let port = |port| Rule::port("TCP", port, Ipv4Net::default());
        let span = Rule {
            ports: Some((1, 9)),
            ..port(0)
        };
        let rules = [port(80), port(81), span, Rule::all_from("sg-1")];
        let mut group = group(rules.map(|rule| (rule, String::new())).into());
        group.rules.insert(port(82), "the office".into());
        assert!(group.plain_rules().eq(&[port(80), port(81)]));
    }
}
