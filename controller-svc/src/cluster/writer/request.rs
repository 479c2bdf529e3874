//! Sends one write to the API server: paced, in a slot, under the rules, and obeying 429s.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use serde_json::Value;
use tracing::{Instrument, debug_span};

use super::{WriteError, Writer, rules::Act};
use crate::cluster::api::ApiError;

pub(super) const JSON: &str = "application/json";
/// The API server gives a write 34 s, which webhooks may use up. Only its answer names them.
pub(super) const WRITE_DEADLINE: Duration = Duration::from_secs(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
const ATTEMPTS_WHEN_THROTTLED: u32 = 5;

pub(super) struct Write<'a> {
    /// The metric label of that name, and the span's name.
    pub kind: &'static str,
    pub act: Act<'a>,
    /// Of the object.
    pub uid: &'a str,
    pub method: Method,
    pub path: String,
    pub content_type: &'static str,
}

impl Writer {
    /// `body` runs when the request is about to leave, so that it can name the latest version.
    /// A success is the caller's to count, since only it can tell whether the write took effect.
    pub(super) async fn send(
        &self,
        write: &Write<'_>,
        body: impl Fn() -> Result<Value, WriteError>,
    ) -> Result<Bytes, WriteError> {
        let mut attempts = 0;
        loop {
            self.pace.wait().await;
            let exchange = async {
                let span = debug_span!("write", otel.name = write.kind, otel.kind = "client");
                let body = body()?.to_string();
                let result = self.exchange(write, body).instrument(span).await;
                if result.is_err() {
                    self.count(write.kind, &result);
                }
                result
            };
            attempts += 1;
            // Boxed, since each future that wraps this one would hold its kilobytes once more.
            let guarded = Box::pin(self.guarded(write.act, exchange));
            match self.path.slots.run(write.uid, guarded).await {
                // To an eviction, a 429 says that a disruption budget forbids it.
                Err(WriteError::Refused {
                    code: 429,
                    retry_after,
                    ..
                }) if write.kind != "pod_eviction" && attempts < ATTEMPTS_WHEN_THROTTLED => {
                    let pause = retry_after.unwrap_or(Duration::from_secs(1));
                    tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
                }
                result => return result,
            }
        }
    }

    pub(super) async fn exchange(
        &self,
        write: &Write<'_>,
        body: String,
    ) -> Result<Bytes, WriteError> {
        let request = Request::builder()
            .method(write.method.clone())
            .uri(&write.path)
            .header(header::CONTENT_TYPE, write.content_type)
            .body(body.into_bytes())
            .map_err(|error| WriteError::Unreachable(error.to_string()))?;
        let result = self.path.api.send(request, WRITE_DEADLINE).await;
        if let Err(ApiError::Unreachable(_)) = result {
            self.path.api.reconnect();
        }
        Ok(result?)
    }
}
