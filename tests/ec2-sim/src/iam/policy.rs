//! The part of IAM's policy language that the simulator knows. The rest is refused.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::Tags;

/// `arn`, partition, service, region, account and the rest.
const ARN_PARTS: usize = 6;
const PLAIN_KEYS: [&str; 4] = [
    "aws:tagkeys",
    "ec2:createaction",
    "elasticloadbalancing:createaction",
    "iam:awsservicename",
];

pub(super) struct Resource {
    pub(super) arn: String,
    /// Each condition key that has a value for this resource, once for each value.
    pub(super) keys: Vec<(String, String)>,
}

impl Resource {
    /// It has `tags`, and the request gives it `given`.
    pub(super) fn new(arn: String, tags: Option<&Tags>, given: &[(&str, &str)]) -> Self {
        let mut keys = Vec::new();
        for (key, value) in tags.into_iter().flatten() {
            keys.push((format!("aws:ResourceTag/{key}"), value.clone()));
        }
        for (key, value) in given {
            keys.push((format!("aws:RequestTag/{key}"), (*value).into()));
            keys.push(("aws:TagKeys".into(), (*key).into()));
        }
        Self { arn, keys }
    }

    /// For an action that has no resource type.
    pub(super) fn any() -> Self {
        Self::new("*".into(), None, &[])
    }
}

pub(crate) struct Statement {
    pub(super) allows: bool,
    actions: Vec<String>,
    resources: Vec<String>,
    conditions: Vec<Condition>,
}

struct Condition {
    key: String,
    test: Test,
}

enum Test {
    Absent(bool),
    OneOf(Vec<String>),
    Like(Vec<String>),
    NoneLike(Vec<String>),
    NoneInAnyCase(Vec<String>),
}

pub(super) fn parse(document: &str) -> Result<Vec<Statement>> {
    ensure!(!document.contains("${"), "policy variables are not known");
    let policy: Value = serde_json::from_str(document)?;
    only_keys(&policy, &["Version", "Id", "Statement"])?;
    ensure!(
        policy["Version"] == "2012-10-17",
        "Version must be 2012-10-17"
    );
    let statements = one_or_more(&policy["Statement"]).context("Statement")?;
    statements.iter().map(Statement::parse).collect()
}

impl Statement {
    fn parse(statement: &Value) -> Result<Self> {
        only_keys(
            statement,
            &["Sid", "Effect", "Action", "Resource", "Condition"],
        )?;
        let allows = match statement["Effect"].as_str() {
            Some("Allow") => true,
            Some("Deny") => false,
            _ => bail!("Effect must be Allow or Deny"),
        };
        let actions = texts(&statement["Action"]).context("Action")?;
        for action in &actions {
            ensure!(
                action == "*" || action.contains(':'),
                "{action} is not SERVICE:ACTION"
            );
        }
        let resources = texts(&statement["Resource"]).context("Resource")?;
        for arn in &resources {
            let is_whole = arn.starts_with("arn:") && arn.split(':').count() >= ARN_PARTS;
            ensure!(arn == "*" || is_whole, "{arn} is not a whole ARN");
        }
        let mut conditions = Vec::new();
        if let Some(block) = statement.get("Condition") {
            for (operator, keys) in entries(block).context("Condition")? {
                for (key, values) in entries(keys).context(operator.clone())? {
                    conditions.push(Condition::parse(operator, key, values)?);
                }
            }
        }
        Ok(Self {
            allows,
            actions,
            resources,
            conditions,
        })
    }

    pub(super) fn applies_to(&self, action: &str, resource: &Resource) -> bool {
        let action = action.to_lowercase();
        (self.actions.iter()).any(|pattern| glob(&pattern.to_lowercase(), &action))
            && (self.resources.iter()).any(|pattern| arn_matches(pattern, &resource.arn))
            && self.conditions.iter().all(|it| it.holds(resource))
    }
}

impl Condition {
    fn parse(operator: &str, key: &str, values: &Value) -> Result<Self> {
        let lower = key.to_lowercase();
        let known = match lower.split_once('/') {
            Some((
                "aws:resourcetag" | "ec2:resourcetag" | "elasticloadbalancing:resourcetag",
                tag,
            )) => format!("aws:resourcetag/{tag}"),
            Some(("ec2:attribute" | "aws:requesttag", _)) => lower.clone(),
            None if PLAIN_KEYS.contains(&lower.as_str()) => lower.clone(),
            _ => bail!("the condition key {key} is not known"),
        };
        let values = texts(values).context(key.to_owned())?;
        let test = match (operator, values.as_slice()) {
            ("StringEquals", _) => Test::OneOf(values),
            ("StringLike", _) => Test::Like(values),
            ("ForAllValues:StringNotLike", _) => Test::NoneLike(values),
            ("ForAllValues:StringNotEqualsIgnoreCase", _) => Test::NoneInAnyCase(values),
            ("Null", [value]) => Test::Absent(value.parse().context("Null")?),
            _ => bail!("the condition {operator} {values:?} is not known"),
        };
        Ok(Self { key: known, test })
    }

    /// IAM ignores the case of a key, a tag's included, but not of a value. `ForAllValues` holds
    /// when there are none.
    fn holds(&self, resource: &Resource) -> bool {
        let keys = (resource.keys.iter()).filter(|(key, _)| key.to_lowercase() == self.key);
        let mut given = keys.map(|(_, value)| value);
        match &self.test {
            Test::Absent(absent) => given.next().is_none() == *absent,
            Test::OneOf(values) => given.any(|it| values.contains(it)),
            Test::Like(patterns) => given.any(|it| patterns.iter().any(|like| glob(like, it))),
            Test::NoneLike(patterns) => !given.any(|it| patterns.iter().any(|like| glob(like, it))),
            Test::NoneInAnyCase(values) => {
                !given.any(|it| values.iter().any(|value| value.eq_ignore_ascii_case(it)))
            }
        }
    }
}

fn arn_matches(pattern: &str, arn: &str) -> bool {
    let mut parts = arn.splitn(ARN_PARTS, ':');
    let fits = |wanted| parts.next().is_some_and(|part| glob(wanted, part));
    pattern == "*" || pattern.splitn(ARN_PARTS, ':').all(fits)
}

/// `*` is any run of characters, and `?` exactly one.
fn glob(pattern: &str, text: &str) -> bool {
    let (mut wanted, mut given) = (pattern.chars(), text.chars());
    match (wanted.next(), given.next()) {
        (Some('*'), next) => {
            glob(wanted.as_str(), text) || next.is_some() && glob(pattern, given.as_str())
        }
        (Some(a), Some(b)) => (a == '?' || a == b) && glob(wanted.as_str(), given.as_str()),
        (a, b) => a == b,
    }
}

fn entries(object: &Value) -> Result<&serde_json::Map<String, Value>> {
    let entries = object.as_object().filter(|entries| !entries.is_empty());
    entries.with_context(|| format!("{object} is not an object with entries"))
}

fn only_keys(object: &Value, known: &[&str]) -> Result<()> {
    for key in entries(object)?.keys() {
        ensure!(
            known.contains(&key.as_str()),
            "the element {key} is not known"
        );
    }
    Ok(())
}

fn one_or_more(value: &Value) -> Result<&[Value]> {
    match value {
        Value::Null => bail!("it is missing"),
        Value::Array(values) if values.is_empty() => bail!("it is empty"),
        Value::Array(values) => Ok(values),
        one => Ok(std::slice::from_ref(one)),
    }
}

fn texts(value: &Value) -> Result<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(flag) => Ok(flag.to_string()),
        other => bail!("{other} is not a string"),
    };
    one_or_more(value)?.iter().map(text).collect()
}
