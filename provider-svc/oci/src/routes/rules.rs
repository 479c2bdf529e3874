//! A table's rules. Ours say so in their description, and no other is ever changed.

use bulkhead_provider_core::cloud::routing::{Route, RouteError, RouteTarget};
use ipnet::IpNet;
use serde_json::{Map, Value, json};

const MARK: &str = "bulkhead";
/// How much of the target's OCID a description repeats, within its limit of 255 characters.
const TARGET_TAIL: usize = 8;

type Rule = Map<String, Value>;

pub(super) struct Edit {
    pub destination: IpNet,
    /// Where the plan saw the rule lead, if there was one.
    pub expected: Option<RouteTarget>,
    /// `None` removes the rule.
    pub to: Option<NextHop>,
}

pub(super) struct NextHop {
    pub instance_id: String,
    pub private_ip_id: String,
}

#[derive(Clone, PartialEq)]
pub(super) struct Rules<'a> {
    cluster_id: &'a str,
    rules: Vec<Rule>,
}

/// `bulkhead <instance OCID> <end of the target's OCID> [<cluster ID>]`.
struct Mark<'a> {
    instance_id: &'a str,
    cluster_id: &'a str,
}

impl<'a> Rules<'a> {
    pub(super) fn new(cluster_id: &'a str, rules: Vec<Rule>) -> Self {
        Self { cluster_id, rules }
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = Route> {
        self.rules.iter().filter_map(|rule| {
            let target = match self.our_mark(rule) {
                Some(mark) => RouteTarget::Instance(mark.instance_id.to_owned()),
                None if text(rule, "routeType") == Some("LOCAL") => RouteTarget::Local,
                None => {
                    RouteTarget::Other(text(rule, "networkEntityId").unwrap_or_default().to_owned())
                }
            };
            Some(Route {
                destination: destination(rule)?,
                target,
                // OCI does not say.
                blackhole: false,
            })
        })
    }

    pub(super) fn count(&self) -> usize {
        self.rules.len()
    }

    /// The private IP of one of our routes, while that is as it was seen.
    pub(super) fn next_hop(&self, route: &Route) -> Option<&str> {
        let holds = |rule: &&Rule| destination(rule) == Some(route.destination);
        let rule = self.rules.iter().find(holds)?;
        let target = RouteTarget::Instance(self.our_mark(rule)?.instance_id.to_owned());
        text(rule, "networkEntityId").filter(|_| target == route.target)
    }

    /// A rule made without a cluster ID could be that of any cluster that has none.
    pub(super) fn all_ours_name_the_cluster(&self) -> bool {
        let mut marks = self.rules.iter().filter_map(|rule| self.our_mark(rule));
        !self.cluster_id.is_empty() && marks.all(|mark| !mark.cluster_id.is_empty())
    }

    /// Changes a rule only while it leads where the plan saw it lead. Another replica's rules
    /// carry the same mark as ours.
    pub(super) fn apply(&mut self, edit: &Edit) -> Result<(), RouteError> {
        let new_rule =
            |to: &NextHop| self.new_rule(edit.destination, &to.instance_id, &to.private_ip_id);
        let new = edit.to.as_ref().map(new_rule);
        let holds = |rule: &Rule| destination(rule) == Some(edit.destination);
        let Some(place) = self.rules.iter().position(holds) else {
            self.rules.extend(new);
            return Ok(());
        };
        let rule = &self.rules[place];
        let mark = self.our_mark(rule).ok_or(RouteError::Outdated)?;
        let is_done = |to: &NextHop| text(rule, "networkEntityId") == Some(&to.private_ip_id);
        if edit.to.as_ref().is_some_and(is_done) {
            return Ok(());
        }
        if edit.expected != Some(RouteTarget::Instance(mark.instance_id.to_owned())) {
            return Err(RouteError::Outdated);
        }
        self.rules.splice(place..=place, new);
        Ok(())
    }

    /// OCI reads a rule out with the deprecated `cidrBlock` beside `destination`, and refuses
    /// to take both back.
    pub(super) fn into_body(mut self) -> Value {
        for rule in &mut self.rules {
            rule.retain(|_, value| !value.is_null());
            let redundant = match rule.contains_key("destination") {
                true => "cidrBlock",
                false => "destinationType",
            };
            rule.remove(redundant);
        }
        json!({ "routeRules": self.rules })
    }

    fn new_rule(&self, destination: IpNet, instance_id: &str, private_ip_id: &str) -> Rule {
        let description = [MARK, instance_id, tail(private_ip_id), self.cluster_id].join(" ");
        let fields = [
            ("destination", destination.to_string()),
            ("destinationType", "CIDR_BLOCK".to_owned()),
            ("networkEntityId", private_ip_id.to_owned()),
            ("description", description.trim_end().to_owned()),
        ];
        Rule::from_iter(fields.map(|(name, value)| (name.to_owned(), value.into())))
    }

    /// A rule that somebody has pointed elsewhere is theirs now.
    fn our_mark<'r>(&self, rule: &'r Rule) -> Option<Mark<'r>> {
        let mut words = text(rule, "description")?.splitn(4, ' ');
        let (mark, instance_id, target) = (words.next()?, words.next()?, words.next()?);
        let cluster_id = words.next().unwrap_or_default();
        let is_ours = mark == MARK
            && target == tail(text(rule, "networkEntityId")?)
            && (cluster_id.is_empty() || cluster_id == self.cluster_id);
        is_ours.then_some(Mark {
            instance_id,
            cluster_id,
        })
    }
}

fn text<'r>(rule: &'r Rule, field: &str) -> Option<&'r str> {
    rule.get(field)?.as_str()
}

/// `None` for a rule to one of Oracle's services.
fn destination(rule: &Rule) -> Option<IpNet> {
    let cidr = text(rule, "destination").or(text(rule, "cidrBlock"))?;
    cidr.parse::<IpNet>().ok().map(|cidr| cidr.trunc())
}

fn tail(ocid: &str) -> &str {
    (ocid.get(ocid.len().saturating_sub(TARGET_TAIL)..)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(destination: &str, instance: &str) -> Edit {
        let to = NextHop {
            instance_id: instance.to_owned(),
            private_ip_id: format!("ocid1.privateip.oc1.phx.{instance}"),
        };
        Edit {
            destination: destination.parse().unwrap(),
            expected: None,
            to: Some(to),
        }
    }

    fn remove(destination: &str, expected: &str) -> Edit {
        Edit {
            to: None,
            ..replace(destination, expected, "")
        }
    }

    fn replace(destination: &str, expected: &str, instance: &str) -> Edit {
        Edit {
            expected: Some(RouteTarget::Instance(expected.to_owned())),
            ..point(destination, instance)
        }
    }

    fn targets(rules: &Rules) -> Vec<RouteTarget> {
        rules.routes().map(|route| route.target).collect()
    }

    #[test]
    fn other_rules_go_back_whole_and_in_a_form_that_oci_takes() {
        let others = json!([
            {"destination": "0.0.0.0/0", "cidrBlock": "0.0.0.0/0", "networkEntityId": "nat", "new": 1},
            {"destination": null, "destinationType": "CIDR_BLOCK", "cidrBlock": "10.9.0.0/16", "networkEntityId": "drg"},
            {"destination": "all-phx-services", "networkEntityId": "gateway", "description": null},
        ]);
        let mut rules = Rules::new("prod", serde_json::from_value(others).unwrap());
        rules.apply(&point("10.244.0.0/24", "a")).unwrap();
        rules.apply(&remove("10.244.0.0/24", "a")).unwrap();
        for edit in [point("10.9.0.0/16", "a"), remove("0.0.0.0/0", "a")] {
            assert_eq!(rules.apply(&edit), Err(RouteError::Outdated));
        }
        let expected = json!({"routeRules": [
            {"destination": "0.0.0.0/0", "networkEntityId": "nat", "new": 1},
            {"cidrBlock": "10.9.0.0/16", "networkEntityId": "drg"},
            {"destination": "all-phx-services", "networkEntityId": "gateway"},
        ]});
        assert_eq!(rules.into_body(), expected);
    }

    #[test]
    fn a_rule_is_ours_by_cluster_and_until_somebody_repoints_it() {
        let mut made = Rules::new("prod", Vec::new());
        made.apply(&point("10.244.0.0/24", "a")).unwrap();
        made.apply(&replace("10.244.0.0/24", "a", "b")).unwrap();
        assert_eq!(targets(&made), [RouteTarget::Instance("b".into())]);
        assert!(made.all_ours_name_the_cluster());

        for cluster in ["other", ""] {
            let theirs = Rules::new(cluster, made.rules.clone());
            assert!(matches!(targets(&theirs)[..], [RouteTarget::Other(_)]));
        }
        made.rules[0].insert("networkEntityId".into(), "firewall".into());
        assert_eq!(targets(&made), [RouteTarget::Other("firewall".into())]);
    }

    #[test]
    fn a_rule_of_ours_that_the_plan_did_not_see_is_left_alone() {
        let (mut rules, cidr) = (Rules::new("prod", Vec::new()), "10.244.0.0/24");
        rules.apply(&point(cidr, "new")).unwrap();
        for edit in [
            remove(cidr, "old"),
            replace(cidr, "old", "a"),
            point(cidr, "a"),
        ] {
            assert_eq!(rules.apply(&edit), Err(RouteError::Outdated));
        }
        assert_eq!(rules.apply(&replace(cidr, "old", "new")), Ok(()));
        assert_eq!(targets(&rules), [RouteTarget::Instance("new".into())]);
    }

    #[test]
    fn rules_made_before_the_cluster_had_an_id_stay_its_own() {
        let mut early = Rules::new("", Vec::new());
        early.apply(&point("10.244.0.0/24", "a")).unwrap();
        let later = Rules::new("prod", early.rules);
        assert_eq!(targets(&later), [RouteTarget::Instance("a".into())]);
        assert!(!later.all_ours_name_the_cluster());
    }
}
