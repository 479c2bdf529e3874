//! The API server's two encodings. Nodes are asked for as protobuf, in which their images and
//! managed fields cost nothing to skip, but something in between may speak only JSON.

use bytes::Bytes;
use prost::Message;
use serde::de::DeserializeOwned;

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub(crate) const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";
const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// One object, not yet decoded.
pub(crate) enum Encoded {
    Json(Bytes),
    Protobuf(Bytes),
}

/// Kubernetes's `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

impl Encoded {
    /// The object in the body of a response, or in a watch event.
    pub fn within(body: Bytes) -> anyhow::Result<Self> {
        if !body.starts_with(PROTOBUF_MAGIC) {
            return Ok(Self::Json(body));
        }
        let envelope = Envelope::decode(body.slice(PROTOBUF_MAGIC.len()..))?;
        Ok(Self::Protobuf(envelope.raw))
    }

    /// For a type that has the same shape in both encodings.
    pub fn decode<T: Message + Default + DeserializeOwned>(&self) -> anyhow::Result<T> {
        Ok(match self {
            Self::Json(json) => serde_json::from_slice(json)?,
            Self::Protobuf(message) => T::decode(message.clone())?,
        })
    }
}
