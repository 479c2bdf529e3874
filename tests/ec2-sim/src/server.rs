//! The HTTP side: threads, the request log, faults and latency.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use tokio::runtime::Runtime;

use crate::account::{Account, Shared};
use crate::api::{self, ApiError, Reply};
use crate::fault::Effect;
use crate::request::{Outcome, Request};
use crate::xml::Xml;

/// Serves a router on a free loopback port until it is dropped.
pub struct Server {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    pub fn start(router: Router) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        // Two threads, so that rendering a long page holds up no other reply.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("simulator")
            .enable_all()
            .build()?;
        let address = listener.local_addr()?;
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            axum::serve(
                listener.tap_io(|stream| drop(stream.set_nodelay(true))),
                router,
            )
            .await
        });
        Ok(Self {
            address,
            runtime: Some(runtime),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A body of blanks that is made as it is read.
pub fn flood(mebibytes: usize) -> Body {
    let chunks = std::iter::repeat_n(Bytes::from(vec![b' '; 1 << 20]), mebibytes);
    Body::from_stream(futures::stream::iter(chunks.map(io::Result::Ok)))
}

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    Router::new().fallback(serve).with_state(shared)
}

async fn serve(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let request = Request::parse(&headers, &body);
    let mut faults_cleared = shared.faults_cleared.subscribe();
    // One lock covers the fault and the call, so that no write slips past `after_writes`.
    let (serial, effect, served) = {
        let mut account = shared.lock();
        account.received += 1;
        let serial = account.received;
        account.log.insert(serial, request.clone());
        let effect = (account.faults.iter_mut()).find_map(|fault| fault.strike(&request));
        let served = (!matches!(effect, Some(Effect::Hang)))
            .then(|| perform(&mut account, &request, serial, effect.as_ref()));
        (serial, effect, served)
    };
    let (result, mut latency, shuffle) = match served {
        Some(served) => served,
        None => {
            let _ = faults_cleared.changed().await;
            perform(&mut shared.lock(), &request, serial, None)
        }
    };

    let request_id = format!("00000000-0000-4000-8000-{serial:012x}");
    let mut xml = Xml::new(shuffle.then_some(serial));
    let status = result.as_ref().map_or_else(|error| error.status, |_| 200);
    match result {
        Ok(reply) => reply.render(&mut xml, &request.action, &request_id),
        Err(error) => error.render(&mut xml, &request.action, &request_id),
    }
    let mut body = Body::from(xml.finish());
    match effect {
        Some(Effect::Body(injected)) => body = injected.into(),
        Some(Effect::Flood(mebibytes)) => body = flood(mebibytes),
        Some(Effect::Delay(delay)) => latency += delay,
        _ => {}
    }
    tokio::time::sleep_until((request.at + latency).into()).await;
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = [
        ("content-type", "text/xml;charset=UTF-8"),
        ("x-amzn-requestid", &request_id),
    ];
    (status, headers, body).into_response()
}

/// Returns the result, its latency, and whether to shuffle it.
fn perform(
    account: &mut Account,
    request: &Request,
    serial: u64,
    effect: Option<&Effect>,
) -> (Result<Reply, ApiError>, Duration, bool) {
    let mut result = match effect {
        Some(Effect::Error(error)) => Err(error.clone()),
        Some(Effect::Throttle) if request.action.contains(':') => Err(ApiError::elb_throttled()),
        Some(Effect::Throttle) => Err(ApiError::throttled()),
        Some(Effect::Body(_) | Effect::Flood(_)) => Err(ApiError::new(200, "InjectedBody", "")),
        _ => api::call(account, request),
    };
    if result.is_ok() && request.is_write() {
        account.wrote(request);
    }
    if matches!(effect, Some(Effect::LostReply)) {
        result = result.and(Err(ApiError::internal()));
    }
    if let Some(logged) = account.log.get_mut(&serial) {
        logged.outcome = match &result {
            Ok(reply) => Outcome::Ok(reply.items),
            Err(error) => Outcome::Error(error.code.clone()),
        };
    }
    let settings = &account.settings;
    let items = result.as_ref().map_or(0, |reply| reply.items);
    let latency = settings.latency + settings.latency_per_item.mul_f64(items as f64);
    (result, latency, settings.shuffle)
}
