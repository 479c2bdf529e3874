//! Counts each piece of a reply against its client until HTTP/2 has sent it.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::HeaderValue;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tonic::{Status, body::Body};

use super::{clients::Client, memory::Held, request::CallMemory};

/// A piece's place in the connection's queue. An error's text up to this size counts as part of
/// the connection.
const FRAME_BYTES: usize = 512;

struct CountedBytes {
    bytes: Bytes,
    _held: Held,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) fn count(
    response: http::Response<Body>,
    client: Arc<Client>,
    memory: CallMemory,
) -> Result<http::Response<Body>, Status> {
    let (mut head, mut body) = response.into_parts();
    if body.is_end_stream() {
        // An error may quote the request.
        if let Some(text) = head.headers.get_mut(Status::GRPC_MESSAGE)
            && text.len() > FRAME_BYTES
            && let Ok(counted) = HeaderValue::from_maybe_shared(count_bytes(
                Bytes::copy_from_slice(text.as_bytes()),
                &client,
            )?)
        {
            *text = counted;
        }
        return Ok(http::Response::from_parts(head, body));
    }
    // A unary reply is ready now, so one that does not fit is refused like any other call.
    let first = match body.frame().now_or_never().flatten() {
        Some(frame) => Some(Ok(count_frame(frame?, &client)?)),
        None => None,
    };
    let rest = stream::unfold(Some((body, client, memory)), async |state| {
        let (mut body, client, memory) = state?;
        let frame = body.frame().await?;
        Some(match frame.and_then(|frame| count_frame(frame, &client)) {
            Ok(frame) => (Ok(frame), Some((body, client, memory))),
            Err(status) => (trailers(&status), None),
        })
    });
    let body = Body::new(StreamBody::new(stream::iter(first).chain(rest)));
    Ok(http::Response::from_parts(head, body))
}

fn count_frame(frame: Frame<Bytes>, client: &Client) -> Result<Frame<Bytes>, Status> {
    match frame.into_data() {
        Ok(bytes) => count_bytes(bytes, client).map(Frame::data),
        Err(trailers) => Ok(trailers),
    }
}

fn count_bytes(bytes: Bytes, client: &Client) -> Result<Bytes, Status> {
    let _held = client.memory.hold(FRAME_BYTES + bytes.len())?;
    Ok(Bytes::from_owner(CountedBytes { bytes, _held }))
}

fn trailers(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}
