//! A Node in JSON.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Page, PageMetadata, Versioned, condition, kept_annotations, shrunk};
use crate::{
    api_server::Encoded,
    node::{Address, Class, Condition, Node, Taint, TextMap},
};

/// Borrows from the JSON unless the string holds an escape.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
struct List<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(default)]
    spec: Spec,
    #[serde(default, borrow)]
    status: Status<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    name: &'a str,
    uid: String,
    resource_version: &'a str,
    creation_timestamp: &'a str,
    deletion_timestamp: Option<&'a str>,
    #[serde(default, borrow)]
    labels: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default, borrow)]
    annotations: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default)]
    finalizers: Vec<String>,
    #[serde(default)]
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status<'a> {
    addresses: Vec<Address>,
    #[serde(borrow)]
    conditions: Vec<RawCondition<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition<'a> {
    #[serde(rename = "type", borrow)]
    kind: Text<'a>,
    #[serde(borrow)]
    status: Text<'a>,
    #[serde(borrow)]
    reason: Text<'a>,
    #[serde(borrow)]
    message: Text<'a>,
}

pub(super) fn page(list: &Bytes) -> anyhow::Result<Page> {
    let List { metadata, items } = serde_json::from_slice(list)?;
    let encoded = |item: &RawValue| Encoded::Json(list.slice_ref(item.get().as_bytes()));
    let items = items.into_iter().flatten().map(encoded).collect();
    Ok(Page { metadata, items })
}

pub(super) fn node(object: &[u8]) -> anyhow::Result<Versioned> {
    let Object {
        metadata,
        spec,
        status,
    } = serde_json::from_slice(object)?;
    let owners = metadata.owner_references.into_iter();
    let deleted = metadata.deletion_timestamp.map(str::parse::<Timestamp>);
    let node = Node {
        name: metadata.name.into(),
        uid: metadata.uid,
        created: metadata.creation_timestamp.parse()?,
        deleted: deleted.transpose()?,
        labels: TextMap::from_iter(metadata.labels),
        annotations: kept_annotations(metadata.annotations),
        finalizers: shrunk(metadata.finalizers),
        owner_kinds: shrunk(owners.map(|owner| owner.kind).collect()),
        provider_id: spec.provider_id.filter(|id| !id.is_empty()),
        pod_cidrs: shrunk(spec.pod_cidrs),
        taints: shrunk(spec.taints),
        ready: status.condition("Ready"),
        network_unavailable: status.condition("NetworkUnavailable"),
        addresses: shrunk(status.addresses),
        class: Class::default(),
    };
    let version = metadata.resource_version.parse()?;
    Ok(Versioned { node, version })
}

impl Status<'_> {
    fn condition(&self, kind: &str) -> Option<Condition> {
        let found = self.conditions.iter().find(|one| one.kind.0 == kind)?;
        Some(condition(
            &found.status.0,
            &found.reason.0,
            &found.message.0,
        ))
    }
}
