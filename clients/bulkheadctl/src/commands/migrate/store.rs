//! The Secrets and ConfigMaps of upstream's namespace, with those that the hand-over will make.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::text;
use crate::cluster::Cluster;

pub type Data = BTreeMap<String, Vec<u8>>;

/// A Secret or a ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub is_secret: bool,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub holder: Holder,
    pub name: String,
}

pub struct Store<'a> {
    cluster: &'a Cluster,
    namespace: String,
    expected: Vec<(Holder, Data)>,
}

impl<'a> Store<'a> {
    pub fn new(cluster: &'a Cluster, namespace: &str) -> Self {
        Self {
            cluster,
            namespace: namespace.to_owned(),
            expected: Vec::new(),
        }
    }

    /// From now on this object is taken to exist, if it is a Secret or a ConfigMap.
    pub fn expect(&mut self, object: &Value) {
        let is_secret = match text(&object["kind"]) {
            "Secret" => true,
            "ConfigMap" => false,
            _ => return,
        };
        let holder = Holder::new(is_secret, &object["metadata"]["name"]);
        self.expected.push((holder, data(object, is_secret)));
    }

    /// Empty if there is no such object.
    pub async fn data(&self, holder: &Holder) -> anyhow::Result<Data> {
        if let Some((_, data)) = self.expected.iter().find(|(it, _)| it == holder) {
            return Ok(data.clone());
        }
        let kind = if holder.is_secret {
            "secrets"
        } else {
            "configmaps"
        };
        let path = format!("/api/v1/namespaces/{}/{kind}", self.namespace);
        let object = self.cluster.get(&path, &holder.name).await?;
        Ok(data(&object.unwrap_or_default(), holder.is_secret))
    }

    pub async fn read(&self, key: &Key) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.data(&key.holder).await?.remove(&key.name))
    }

    /// The first of `keys` that exists, and what it holds.
    pub async fn first(&self, keys: Vec<Key>) -> anyhow::Result<Option<(Key, Vec<u8>)>> {
        for key in keys {
            if let Some(bytes) = self.read(&key).await? {
                return Ok(Some((key, bytes)));
            }
        }
        Ok(None)
    }
}

fn data(object: &Value, is_secret: bool) -> Data {
    let mut data = Data::new();
    for (field, is_encoded) in [("data", is_secret), ("binaryData", true)] {
        for (key, value) in object[field].as_object().into_iter().flatten() {
            let bytes = match is_encoded {
                true => BASE64_STANDARD.decode(text(value)).ok(),
                false => Some(text(value).into()),
            };
            data.extend(bytes.map(|bytes| (key.clone(), bytes)));
        }
    }
    data
}

impl Holder {
    pub fn new(is_secret: bool, name: &Value) -> Self {
        let name = text(name).to_owned();
        Self { is_secret, name }
    }

    pub fn key(&self, name: &str) -> Key {
        Key {
            holder: self.clone(),
            name: name.to_owned(),
        }
    }
}

impl Key {
    /// The key that an item of a container's `env` takes its value from.
    pub fn of_variable(entry: &Value) -> Option<Self> {
        let mut sources = [("secretKeyRef", true), ("configMapKeyRef", false)].into_iter();
        sources.find_map(|(field, is_secret)| {
            let source = entry["valueFrom"].get(field)?;
            Some(Holder::new(is_secret, &source["name"]).key(text(&source["key"])))
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.holder.is_secret {
            "Secret"
        } else {
            "ConfigMap"
        };
        write!(
            out,
            "the key {} of the {kind} {}",
            self.name, self.holder.name
        )
    }
}
