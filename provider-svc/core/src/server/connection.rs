//! Serves one connection, within the limits on connections.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    calls::CallStack,
    class::Class,
    clients::{Client, Clients},
    memory::{Held, KIB, MIB},
    status::refusal,
    usage::{Slot, Usage, unreserved},
};

const MAX_CONNECTIONS_PER_CLIENT: usize = 128;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// How long a connection past a limit is kept, to tell it so and to answer health checks.
const REFUSING_FOR: Duration = Duration::from_secs(1);
/// How many are kept like that. Further ones are closed at once.
const MAX_REFUSING: usize = 64;

/// HTTP/2 keeps tables for as many calls as a connection ever had at once, so a connection is
/// counted as if it were full, and only a few can be large.
#[derive(Clone, Copy)]
struct Size {
    /// HTTP/2 makes further calls wait at the client.
    calls: u32,
    window: usize,
    bytes: usize,
}

const LARGE: Size = Size {
    calls: 1024,
    window: MIB,
    bytes: 2 * MIB,
};
/// Clients assume 100 calls until they have heard otherwise.
const SMALL: Size = Size {
    calls: 100,
    window: 64 * KIB,
    bytes: 256 * KIB,
};

/// What a connection that was let in holds.
struct Admitted {
    size: Size,
    _memory: Held,
    _permits: ([Slot; 2], Option<Slot>),
}

/// The connections of one listener.
pub(super) struct Connections {
    pub calls: CallStack,
    pub stop: CancellationToken,
    pub clients: Arc<Clients>,
    limit: usize,
    served: Usage,
    refusing: Usage,
}

impl Connections {
    pub fn new(
        calls: CallStack,
        clients: Arc<Clients>,
        limit: usize,
        stop: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            calls,
            stop,
            clients,
            limit,
            served: Usage::default(),
            refusing: Usage::default(),
        })
    }

    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        class: Class,
        principal: String,
    ) {
        let client = self.clients.get(class, principal.into());
        let admitted = self.admit(&client);
        let size = admitted.as_ref().map_or(SMALL, |admitted| admitted.size);
        let service = hyper::service::service_fn(|request| {
            let reply = self.calls.call(request, &client, admitted.as_ref().err());
            reply.map(Ok::<_, Infallible>)
        });
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .auto_date_header(false)
                .max_concurrent_streams(size.calls)
                .initial_connection_window_size(size.window as u32)
                .max_send_buf_size(64 * KIB)
                .keep_alive_interval(KEEP_ALIVE)
                .keep_alive_timeout(KEEP_ALIVE)
                .serve_connection(TokioIo::new(stream), service)
        );
        if admitted.is_err() {
            self.calls.observer.count_refused_connection("limit");
            if let Some(_permit) = self.refusing.take(1, MAX_REFUSING) {
                let _ = timeout(REFUSING_FOR, connection).await;
            }
        } else if (self.stop.run_until_cancelled(connection.as_mut()).await).is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    fn admit(&self, client: &Client) -> Result<Admitted, Status> {
        let take = |usage: &Usage, limit: usize, whom: &str| {
            let refuse = || {
                refusal(
                    format!("the limit for {whom} is {limit} connections"),
                    REFUSING_FOR,
                )
            };
            usage.take(1, limit).ok_or_else(refuse)
        };
        let own = take(
            &client.connections,
            MAX_CONNECTIONS_PER_CLIENT,
            "one client",
        )?;
        let shared = match client.class {
            // Only these share their listener with writers.
            Class::Reader | Class::Stranger => take(
                &self.served,
                unreserved(self.limit),
                "the readers of one listener",
            ),
            _ => take(&self.served, self.limit, "one listener"),
        }?;
        let large = self.clients.take_large_connection(client);
        let size = if large.is_some() { LARGE } else { SMALL };
        Ok(Admitted {
            size,
            _memory: client.memory.hold(size.bytes)?,
            _permits: ([own, shared], large),
        })
    }
}
