//! The steps that every call goes through, from the outside in.
//!
//! | Step | Refuses | Health checks |
//! |---|---|---|
//! | 1. Span and metrics | | Skip it |
//! | 2. Connection | Each call on a connection past a limit | Skip it |
//! | 3. Access | A certificate that has none | Skip it |
//! | 4. Rate | Past the client's or the listener's rate | Skip it |
//! | 5. Request | What is too large, or past the client's memory | |
//! | 6. The service | | |
//! | 7. Reply | What is past the client's memory | |

use std::sync::Arc;

use futures::{FutureExt, future};
use hyper::body::Incoming;
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;
use tracing::{Instrument, Span};

use super::{
    class::Class,
    clients::Client,
    observe::{ObservedCall, Observer},
    rate::RateLimits,
    reply, request,
};

pub(super) struct CallStack {
    pub services: Routes,
    pub observer: Arc<Observer>,
    /// For readers and for writers: apart, so that no number of readers can use up a writer's.
    pub rates: Option<[RateLimits; 2]>,
}

impl CallStack {
    /// Refuses before it returns, so that a refused call's headers and data are let go at once.
    pub fn call(
        &self,
        mut request: http::Request<Incoming>,
        client: &Arc<Client>,
        past_limit: Option<&Status>,
    ) -> impl Future<Output = http::Response<Body>> + Send + use<> {
        let path = request.uri().path();
        let observed = (!path.starts_with("/grpc.health.v1.Health/"))
            .then(|| self.observer.begin(client.clone(), path, request.headers()));
        let admitted = observed.as_ref().map_or(Ok(()), |call| {
            request.extensions_mut().insert(call.peer.clone());
            self.admit(client, past_limit)
        });
        let (request, memory) = match admitted.and_then(|()| request::count(request, client)) {
            Ok(counted) => counted,
            Err(refusal) => return future::ready(finish(observed, Err(refusal))).left_future(),
        };
        let span = observed
            .as_ref()
            .map_or_else(Span::none, |call| call.span.clone());
        let (services, client) = (self.services.clone(), client.clone());
        let answer = async move {
            let Ok(response) = services.oneshot(request).instrument(span).await;
            finish(observed, reply::count(response, client, memory))
        };
        answer.boxed().right_future()
    }

    fn admit(&self, client: &Client, past_limit: Option<&Status>) -> Result<(), Status> {
        if let Some(refusal) = past_limit {
            return Err(refusal.clone());
        }
        if client.class == Class::Stranger {
            return Err(Status::permission_denied(format!(
                "the certificate identity {:?} has no access; the provider's --reader and \
                 --writer name those that do",
                client.principal
            )));
        }
        match &self.rates {
            Some(rates) => rates[usize::from(client.class.is_writer())].check(&client.principal),
            None => Ok(()),
        }
    }
}

fn finish(
    observed: Option<ObservedCall>,
    outcome: Result<http::Response<Body>, Status>,
) -> http::Response<Body> {
    let response = outcome.unwrap_or_else(Status::into_http);
    if let Some(call) = observed {
        call.answered(response.headers());
    }
    response
}
