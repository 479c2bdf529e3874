//! Reads a call's messages, and counts each against its client before any of it is kept.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, channel::mpsc, stream};
use http::HeaderValue;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::{Status, body::Body};

use super::{
    clients::Client,
    memory::{Held, KIB, MIB},
};

/// A call's task and buffers.
const CALL_BYTES: usize = 10 * KIB;
/// The descriptors that wait inside the reflection service for a slow reader.
const REFLECTION_BYTES: usize = 128 * KIB;
/// What an item of a list costs once it is decoded, beside its text.
const ITEM_BYTES: usize = 192;
/// Above the three full lists of a sync. Two bytes on the wire can make an item.
const MAX_ITEMS: usize = 100_000;
/// Of a method or an encoding.
const MAX_NAME: usize = 128;
/// A flag and a length come before each message.
const PREFIX: usize = 5;

/// What is held for one call. Its request and its reply each keep a handle.
pub(super) type CallMemory = Arc<Mutex<Vec<Held>>>;

fn max_message_bytes(path: &str) -> usize {
    match path {
        // Holds the most routes that one sync may name.
        _ if path.starts_with("/bulkhead.v1.RouteService/") => 4 * MIB,
        // Holds 10,000 Nodes beside a full batch of Services.
        _ if path.starts_with("/bulkhead.v1.LoadBalancerService/") => 4 * MIB,
        // Holds the largest filter. Its items are nested, and so are not counted.
        "/bulkhead.v1.InstanceService/ListInstances"
        | "/bulkhead.v1.InstanceService/WatchInstances" => 64 * KIB,
        // Holds a full batch of the longest strings.
        _ if path.starts_with("/bulkhead.v1.") => 2 * MIB,
        // Health and reflection are asked for one name.
        _ => KIB,
    }
}

pub(super) fn count(
    request: http::Request<Incoming>,
    client: &Arc<Client>,
) -> Result<(http::Request<Body>, CallMemory), Status> {
    let (mut head, body) = request.into_parts();
    let_go_of_headers(&mut head)?;
    let path = head.uri.path();
    let is_reflection = path.starts_with("/grpc.reflection.");
    let bytes = CALL_BYTES + usize::from(is_reflection) * REFLECTION_BYTES;
    let memory = Arc::new(Mutex::new(vec![client.memory.hold(bytes)?]));
    let reader = MessageReader {
        body,
        buffer: BytesMut::new(),
        limit: max_message_bytes(path),
        client: client.clone(),
        memory: memory.clone(),
    };
    let messages = stream::try_unfold(reader, MessageReader::next).map_ok(Frame::data);
    let body = if is_reflection {
        // Reflection stops reading while its replies are unread, and HTTP/2 would then keep what
        // arrives, uncounted.
        let (sender, receiver) = mpsc::unbounded();
        tokio::spawn(messages.map(Ok).forward(sender));
        Body::new(StreamBody::new(receiver))
    } else {
        Body::new(StreamBody::new(messages))
    };
    Ok((http::Request::from_parts(head, body), memory))
}

/// Headers can take many times their size on the wire, and each pins the block of input that it
/// came in. So only copies of the two things that the services read are kept.
fn let_go_of_headers(head: &mut http::request::Parts) -> Result<(), Status> {
    const ENCODING: &str = "grpc-encoding";
    let path = Some(head.uri.path()).filter(|path| path.len() <= MAX_NAME);
    head.uri = (path.and_then(|path| path.parse().ok()))
        .ok_or_else(|| Status::unimplemented("no such method"))?;
    let headers = std::mem::take(&mut head.headers);
    let encoding = headers.get(ENCODING).map(HeaderValue::as_bytes);
    if let Some(Ok(copy)) =
        encoding.map(|name| HeaderValue::from_bytes(&name[..name.len().min(MAX_NAME)]))
    {
        head.headers.insert(ENCODING, copy);
    }
    Ok(())
}

struct MessageReader {
    body: Incoming,
    buffer: BytesMut,
    limit: usize,
    client: Arc<Client>,
    memory: CallMemory,
}

impl MessageReader {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Status> {
        if !self.fill(PREFIX).await? {
            return Ok(None);
        }
        let (length, limit) = ((&self.buffer[1..]).get_u32() as usize, self.limit);
        if length > limit {
            return Err(Status::out_of_range(format!(
                "the request has {length} bytes; the limit is {limit}"
            )));
        }
        self.hold(ITEM_BYTES + length)?;
        (self.buffer).reserve((PREFIX + length).saturating_sub(self.buffer.len()));
        self.fill(PREFIX + length).await?;
        let message = self.buffer.split_to(PREFIX + length).freeze();
        let items = count_fields(&message[PREFIX..]);
        if items > MAX_ITEMS {
            return Err(Status::invalid_argument(format!(
                "the request has {items} items; the limit is {MAX_ITEMS}"
            )));
        }
        // The duties keep a copy or two of each string.
        self.hold(2 * length + items * ITEM_BYTES)?;
        Ok(Some((message, self)))
    }

    /// Reads until the buffer has `length` bytes. False if the request ended between messages.
    async fn fill(&mut self, length: usize) -> Result<bool, Status> {
        while self.buffer.len() < length {
            match self.body.frame().await {
                Some(Ok(frame)) => self
                    .buffer
                    .extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => return Err(Status::from_error(error.into())),
                None if self.buffer.is_empty() => return Ok(false),
                None => return Err(Status::internal("the request ends inside a message")),
            }
        }
        Ok(true)
    }

    fn hold(&self, bytes: usize) -> Result<(), Status> {
        let held = self.client.memory.hold(bytes)?;
        self.memory.lock().push(held);
        Ok(())
    }
}

/// Counts without decoding. It stops at a malformed field, as the decoder will.
fn count_fields(mut message: &[u8]) -> usize {
    let skip_one = || {
        let (tag, wire_type) = message
            .has_remaining()
            .then(|| decode_key(&mut message))?
            .ok()?;
        skip_field(wire_type, tag, &mut message, DecodeContext::default()).ok()
    };
    std::iter::from_fn(skip_one).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_keeps_only_its_method_and_encoding() {
        let mut request =
            http::Request::post("http://host/a.B/C?padding").header("grpc-encoding", "gzip");
        for _ in 0..400 {
            request = request.header("a", "b");
        }
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        let_go_of_headers(&mut head).unwrap();
        assert_eq!(head.uri, "/a.B/C");
        assert_eq!(head.headers.len(), 1);
        assert_eq!(head.headers["grpc-encoding"], "gzip");
    }
}
