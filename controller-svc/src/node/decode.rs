//! Reads Nodes from the API server's answers, skipping all that no controller needs.

mod json;
mod protobuf;

use bytes::Bytes;
use serde::Deserialize;

use super::{Condition, Node, TextMap};
use crate::api_server::Encoded;

/// Longer annotations, such as kubectl's copy of the whole object, are kept only if they are ours.
const LONGEST_ANNOTATION: usize = 512;
const OUR_PREFIX: &str = "bulkhead.internal/";

/// A Node, not yet classed, and its `resourceVersion`.
#[derive(Debug, PartialEq)]
pub(crate) struct Versioned {
    pub node: Node,
    pub version: u64,
}

/// A part of a listing.
pub(super) struct Page {
    pub metadata: PageMetadata,
    pub items: Vec<Encoded>,
}

#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMetadata {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    /// Empty on the last page.
    #[prost(string, tag = "3")]
    pub r#continue: String,
}

/// What can be read even of a bookmark, or of a Node that cannot be decoded.
#[derive(prost::Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Outline {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

impl Versioned {
    pub fn decode(object: &Encoded) -> anyhow::Result<Self> {
        match object {
            Encoded::Json(object) => json::node(object),
            Encoded::Protobuf(object) => protobuf::node(object.clone()),
        }
    }

    pub fn from_json(object: &str) -> anyhow::Result<Self> {
        json::node(object.as_bytes())
    }
}

impl Page {
    pub fn decode(body: Bytes) -> anyhow::Result<Self> {
        match Encoded::within(body)? {
            Encoded::Json(list) => json::page(&list),
            Encoded::Protobuf(list) => protobuf::page(list),
        }
    }
}

impl Outline {
    pub fn of(object: &Encoded) -> anyhow::Result<Self> {
        #[derive(prost::Message, Deserialize)]
        struct Object {
            #[prost(message, required, tag = "1")]
            metadata: Outline,
        }
        Ok(object.decode::<Object>()?.metadata)
    }
}

fn kept_annotations<T: AsRef<str> + Ord>(all: impl IntoIterator<Item = (T, T)>) -> TextMap {
    let is_kept = |(key, value): &(T, T)| {
        value.as_ref().len() <= LONGEST_ANNOTATION || key.as_ref().starts_with(OUR_PREFIX)
    };
    all.into_iter().filter(is_kept).collect()
}

fn condition(status: &str, reason: &str, message: &str) -> Condition {
    Condition {
        status: match status {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        },
        reason: reason.to_owned(),
        message: message.to_owned(),
    }
}

fn shrunk<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

#[cfg(test)]
mod both_encodings;
#[cfg(test)]
mod tests;
