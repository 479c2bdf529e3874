//! A container's variables, as the kubelet puts them together.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    store::{Holder, Key, Store},
    text,
};
use crate::output::items;

pub struct Variable {
    /// As an item of `env`, even if it came through `envFrom`.
    pub entry: Value,
    /// `None` if a Secret holds it, or only the kubelet knows it.
    pub text: Option<String>,
}

#[derive(Default)]
pub struct Environment(pub BTreeMap<String, Variable>);

impl Environment {
    pub async fn read(store: &Store<'_>, container: &Value) -> anyhow::Result<Self> {
        let mut entries = Vec::new();
        for source in items(container, "envFrom") {
            let (holder, field) = match source.get("secretRef") {
                Some(secret) => (Holder::new(true, &secret["name"]), "secretKeyRef"),
                None => (
                    Holder::new(false, &source["configMapRef"]["name"]),
                    "configMapKeyRef",
                ),
            };
            for key in store.data(&holder).await?.into_keys() {
                entries.push(json!({
                    "name": format!("{}{key}", text(&source["prefix"])),
                    "valueFrom": { field: { "name": holder.name, "key": key } },
                }));
            }
        }
        entries.extend(items(container, "env").cloned());

        let mut all = Self::default();
        for entry in entries {
            let known = match Key::of_variable(&entry) {
                Some(key) if !key.holder.is_secret => {
                    let bytes = store.read(&key).await?;
                    bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                }
                _ if entry.get("valueFrom").is_some() => None,
                _ => Some(all.expand(text(&entry["value"]))),
            };
            let name = text(&entry["name"]).to_owned();
            all.0.insert(name, Variable { entry, text: known });
        }
        Ok(all)
    }

    /// Unless it is empty or not known.
    pub fn text(&self, name: &str) -> Option<&str> {
        let text = self.0.get(name)?.text.as_deref();
        text.filter(|text| !text.is_empty())
    }

    /// Replaces each `$(NAME)` that is known, and `$$` by `$`, as Kubernetes does.
    pub fn expand(&self, word: &str) -> String {
        let expand = |part: &str| {
            let mut pieces = part.split("$(");
            let mut done = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let known = piece.split_once(')').and_then(|(name, rest)| {
                    Some(format!("{}{rest}", self.0.get(name)?.text.as_ref()?))
                });
                done += &known.unwrap_or_else(|| format!("$({piece}"));
            }
            done
        };
        Vec::from_iter(word.split("$$").map(expand)).join("$")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_variables_are_expanded() {
        let variable = |text: Option<&str>| Variable {
            entry: Value::Null,
            text: text.map(String::from),
        };
        let known = [("A", variable(Some("1"))), ("SECRET", variable(None))];
        let all = Environment(known.map(|(name, it)| (name.to_owned(), it)).into());
        let expanded = all.expand("$(A)$(A),$$(A),$(SECRET),$(B),$A,$(A");
        assert_eq!(expanded, "11,$(A),$(SECRET),$(B),$A,$(A");
    }
}
