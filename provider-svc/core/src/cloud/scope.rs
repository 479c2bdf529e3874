//! `--scope`: a further account and region. Each cloud checks the values that are its own.

use std::fmt::{self, Display};

use bulkhead_proto::{SCOPE_ANNOTATION, v1::Instance};

/// The name of the scope that the cloud-config gives.
pub const FIRST_SCOPE: &str = "default";

const KEYS: [&str; 5] = ["name", "region", "role-arn", "vpc-id", "endpoint"];
const FORM: &str = "name=N,region=R[,role-arn=A][,vpc-id=V][,endpoint=URL]";

/// Says which scope the instance is in. Its Node keeps the annotation, which tells a controller
/// when it is asking a replica that lacks the scope.
pub(crate) fn mark(instance: &mut Instance, scope: &str) {
    scope.clone_into(&mut instance.scope);
    if !["", FIRST_SCOPE].contains(&scope) {
        (instance.annotations).insert(SCOPE_ANNOTATION.to_owned(), scope.to_owned());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScopeFlag {
    pub name: String,
    pub region: String,
    pub role_arn: Option<String>,
    pub vpc_id: Option<String>,
    pub endpoint: Option<String>,
}

impl ScopeFlag {
    /// An error says which of the flags is wrong.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>, String> {
        let mut scopes: Vec<Self> = Vec::new();
        for text in texts {
            let wrong = |problem: &str| format!("--scope {:?}: {problem}", without_secrets(text));
            let scope = Self::parse(text).map_err(|problem| wrong(&problem))?;
            if scopes.iter().any(|earlier| earlier.name == scope.name) {
                let name = &scope.name;
                return Err(wrong(&format!(
                    "the name {name} is repeated; give each scope its own"
                )));
            }
            scopes.push(scope);
        }
        Ok(scopes)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut values = [const { None }; KEYS.len()];
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
            let Some(place) = KEYS.iter().position(|known| *known == key) else {
                let key = without_secrets(&key);
                return Err(format!("{key:?} is not a key; write {FORM}"));
            };
            // An empty role, as from a variable that is not set, would mean another account.
            if value.is_empty() {
                return Err(format!("{key} has no value"));
            }
            if value.contains('=') && value.contains(|it: char| it == ';' || it.is_whitespace()) {
                return Err(format!("a comma is missing after {key}; write {FORM}"));
            }
            if values[place].replace(value.to_owned()).is_some() {
                return Err(format!(
                    "{key} is repeated; give each scope its own --scope"
                ));
            }
        }
        let [name, region, role_arn, vpc_id, endpoint] = values;
        let missing = |key| format!("{key} is missing; write {FORM}");
        Ok(Self {
            name: check_name(name.ok_or_else(|| missing("name"))?)?,
            region: region.ok_or_else(|| missing("region"))?,
            role_arn,
            vpc_id,
            endpoint,
        })
    }
}

fn check_name(name: String) -> Result<String, String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.eq_ignore_ascii_case(FIRST_SCOPE) {
        Err(format!(
            "the name {FIRST_SCOPE} is the first scope's; choose another"
        ))
    } else if name.len() > 63 || !name.bytes().all(allowed) {
        Err("a name has at most 63 letters, digits, - _ and .".to_owned())
    } else {
        Ok(name)
    }
}

/// Cuts the text where a URL begins, since that may hold a password.
fn without_secrets(text: &str) -> String {
    match text.split_once("//") {
        Some((before, _)) => format!("{before}//…"),
        None => text.to_owned(),
    }
}

impl Display for ScopeFlag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "scope {}: region {}", self.name, self.region)?;
        let optional = [
            ("role", &self.role_arn),
            ("network", &self.vpc_id),
            ("endpoint", &self.endpoint),
        ];
        for (what, value) in optional {
            if let Some(value) = value {
                write!(out, ", {what} {value}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(texts: &[&str]) -> Result<Vec<ScopeFlag>, String> {
        ScopeFlag::parse_all(&Vec::from_iter(texts.iter().map(|it| it.to_string())))
    }

    #[test]
    fn order_spaces_and_the_case_of_keys_make_no_difference() {
        let expected = ScopeFlag {
            name: "west".into(),
            region: "us-west-2".into(),
            role_arn: Some("arn:aws:iam::1:role/a=b".into()),
            ..ScopeFlag::default()
        };
        for text in [
            "name=west,region=us-west-2,role-arn=arn:aws:iam::1:role/a=b",
            " Role-ARN = arn:aws:iam::1:role/a=b, region=us-west-2,\r\n name=west,\n",
        ] {
            assert_eq!(parse(&[text]).unwrap(), std::slice::from_ref(&expected));
        }
    }

    #[test]
    fn an_error_quotes_the_flag_and_names_the_cause() {
        for (text, cause) in [
            ("", "name is missing"),
            ("name=b", "region is missing"),
            ("us-west-2", "\"us-west-2\" is not a key"),
            ("name=b,region=r,vpc=v", "\"vpc\" is not a key"),
            ("name=b,region=r,role-arn=", "role-arn has no value"),
            ("name=b,region=r,name=c,region=s", "name is repeated"),
            ("name=a,region=s", "the name a is repeated"),
            ("name=default,region=r", "the first scope's"),
            ("name=b c,region=r", "letters, digits"),
            ("name=b region=r", "a comma is missing after name"),
            ("name=b,role-arn=a;region=r", "missing after role-arn"),
        ] {
            let error = parse(&["name=a,region=r", text]).unwrap_err();
            assert!(error.starts_with(&format!("--scope {text:?}: ")), "{error}");
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn an_error_repeats_no_password() {
        let error = parse(&["name=a,https://me:secret@host"]).unwrap_err();
        assert!(
            error.contains("name=a") && !error.contains("secret"),
            "{error}"
        );
    }
}
