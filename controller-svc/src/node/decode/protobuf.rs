//! A Node in protobuf, with the field numbers of `k8s.io/api/core/v1/generated.proto`.
//!
//! Text is read as bytes: the API server keeps and sends whatever a client wrote, valid UTF-8 or not.

use std::borrow::Cow;

use anyhow::Context as _;
use bytes::Bytes;
use k8s_openapi::jiff::{SignedDuration, Timestamp, civil::date};
use prost::Message;

use super::{Page, PageMetadata, Versioned, condition, kept_annotations, shrunk};
use crate::{
    api_server::Encoded,
    node::{self, Class, Node},
};

#[derive(Message)]
struct List {
    #[prost(message, tag = "1")]
    metadata: Option<PageMetadata>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    items: Vec<Bytes>,
}

#[derive(Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Metadata {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    resource_version: Bytes,
    #[prost(message, required, tag = "8")]
    created: Time,
    #[prost(message, required, tag = "9")]
    deleted: Time,
    #[prost(message, repeated, tag = "11")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<Pair>,
    #[prost(message, repeated, tag = "13")]
    owners: Vec<Owner>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    finalizers: Vec<Bytes>,
}

#[derive(Message)]
struct Time {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

/// An entry of a map, or an address and its type.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Message)]
struct Owner {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = "3")]
    provider_id: Bytes,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Taint>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pod_cidrs: Vec<Bytes>,
}

#[derive(Message)]
struct Taint {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    effect: Bytes,
    #[prost(message, required, tag = "4")]
    added: Time,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<Pair>,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    status: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    message: Bytes,
}

pub(super) fn page(list: Bytes) -> anyhow::Result<Page> {
    let List { metadata, items } = List::decode(list)?;
    Ok(Page {
        metadata: metadata.context("a listing without metadata")?,
        items: items.into_iter().map(Encoded::Protobuf).collect(),
    })
}

pub(super) fn node(object: Bytes) -> anyhow::Result<Versioned> {
    let Object {
        metadata,
        spec,
        status,
    } = Object::decode(object)?;
    let created = metadata.created.seconds.context("no creation time")?;
    let deleted = metadata.deleted.seconds.map(Timestamp::from_second);
    let taints = spec.taints.iter().map(Taint::read);
    let addresses = status.addresses.iter().map(Pair::read);
    let node = Node {
        name: text(&metadata.name).into(),
        uid: owned(&metadata.uid),
        created: Timestamp::from_second(created)?,
        deleted: deleted.transpose()?,
        labels: metadata.labels.iter().map(Pair::read).collect(),
        annotations: kept_annotations(metadata.annotations.iter().map(Pair::read)),
        finalizers: metadata.finalizers.iter().map(owned).collect(),
        owner_kinds: metadata.owners.iter().map(|it| owned(&it.kind)).collect(),
        provider_id: Some(owned(&spec.provider_id)).filter(|id| !id.is_empty()),
        pod_cidrs: spec.pod_cidrs.iter().map(owned).collect(),
        taints: shrunk(taints.collect::<anyhow::Result<_>>()?),
        addresses: (addresses.map(|(kind, value)| node::Address::new(&kind, &value))).collect(),
        ready: status.condition("Ready"),
        network_unavailable: status.condition("NetworkUnavailable"),
        class: Class::default(),
    };
    let version = text(&metadata.resource_version).parse()?;
    Ok(Versioned { node, version })
}

impl Pair {
    fn read(&self) -> (Cow<'_, str>, Cow<'_, str>) {
        (text(&self.key), text(&self.value))
    }
}

impl Taint {
    fn read(&self) -> anyhow::Result<node::Taint> {
        // Anyone may choose this time, and a `Timestamp` stops short of the end of 9999.
        let epoch = date(1970, 1, 1).at(0, 0, 0, 0);
        let added = self.added.seconds.map(SignedDuration::from_secs);
        let added = added.map(|since| epoch.checked_add(since)).transpose()?;
        Ok(node::Taint {
            key: owned(&self.key),
            value: owned(&self.value),
            effect: owned(&self.effect),
            time_added: added.map(|time| format!("{time}Z")),
        })
    }
}

impl Status {
    fn condition(&self, kind: &str) -> Option<node::Condition> {
        let found = self.conditions.iter().find(|one| one.kind == kind)?;
        let (reason, message) = (text(&found.reason), text(&found.message));
        Some(condition(&text(&found.status), &reason, &message))
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The lossy conversion is several times slower, even on valid text.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn owned(bytes: &Bytes) -> String {
    text(bytes).into_owned()
}
