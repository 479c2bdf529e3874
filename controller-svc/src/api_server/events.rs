//! The events in the response to a watch.

use std::io;

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{Response, header};
use http_body_util::BodyExt;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead, LengthDelimitedCodec},
    io::StreamReader,
};

use super::{ApiError, Encoded, encoding::PROTOBUF, transport::ResponseBody};

/// Far more than etcd stores of one object.
const LARGEST_EVENT: usize = 64 << 20;

pub(crate) type Events = BoxStream<'static, Result<Event, ApiError>>;

pub(crate) struct Event {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub kind: String,
    pub object: Encoded,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Message)]
struct ProtobufEvent {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

pub(super) fn of(response: Response<ResponseBody>) -> Events {
    let is_protobuf = (response.headers().get(header::CONTENT_TYPE))
        .is_some_and(|value| value.as_bytes().starts_with(PROTOBUF.as_bytes()));
    let chunks = response.into_body().into_data_stream();
    let reader = StreamReader::new(chunks.map_err(io::Error::other));
    let events = if is_protobuf {
        let mut codec = LengthDelimitedCodec::new();
        codec.set_max_frame_length(LARGEST_EVENT);
        let frames = FramedRead::new(reader, codec);
        frames.map(|frame| from_protobuf(frame?)).boxed()
    } else {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), LARGEST_EVENT);
        let lines = FramedRead::new(reader, codec);
        lines.map(|line| from_json(&line?)).boxed()
    };
    events.map_err(ApiError::broken).boxed()
}

fn from_protobuf(frame: BytesMut) -> anyhow::Result<Event> {
    let ProtobufEvent { kind, object } = ProtobufEvent::decode(frame.freeze())?;
    let object = Encoded::within(object.raw)?;
    Ok(Event { kind, object })
}

fn from_json(line: &Bytes) -> anyhow::Result<Event> {
    let JsonEvent { kind, object } = serde_json::from_slice(line)?;
    let object = Encoded::Json(line.slice_ref(object.get().as_bytes()));
    Ok(Event { kind, object })
}
