//! Sends requests to the cloud inside the budget.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, field::Empty, info_span};

use super::{Action, Budget};
use bulkhead_service_kit::backoff::Backoff;

use crate::{
    caller::Caller,
    error::{CloudError, ErrorKind},
};

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 4;
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(2),
};

/// A caller's way to the cloud. Dropping one of its futures drops a request not yet sent.
pub struct Ticket {
    budget: Arc<Budget>,
    caller: Caller,
    /// The action for which a token is already held.
    prepaid: Mutex<Option<&'static str>>,
    caller_gone: CancellationToken,
}

impl Ticket {
    pub(super) fn new(budget: Arc<Budget>, caller: Caller) -> Self {
        Self {
            budget,
            caller,
            prepaid: Mutex::new(None),
            caller_gone: CancellationToken::new(),
        }
    }

    /// For work in a task of its own. Once `caller_gone` is cancelled nothing more is sent, but
    /// a request under way runs to its end, so that its outcome is known.
    pub fn until(self, caller_gone: CancellationToken) -> Self {
        Self {
            caller_gone,
            ..self
        }
    }

    /// Calls `attempt`, which must make exactly one request, until it succeeds or the attempts
    /// are used up. Each call costs a token and has a deadline.
    pub async fn send<T, F>(&self, action: Action, attempt: impl Fn() -> F) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        if self.prepaid.lock().take_if(|a| *a == action.name).is_some() {
            return self.request(action, 1, attempt()).await;
        }
        self.send_counted(action, (action, 0), attempt).await
    }

    /// As [`send`](Self::send), but each attempt also costs `count` tokens of a resource bucket.
    pub async fn send_counted<T, F>(
        &self,
        action: Action,
        (resource, count): (Action, usize),
        attempt: impl Fn() -> F,
    ) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let mut number = 1;
        loop {
            if count > 0 {
                self.take(resource, count).await?;
            }
            self.take(action, 1).await?;
            match self.request(action, number, attempt()).await {
                Err(error) if error.kind.is_retryable() && number < ATTEMPTS => {
                    sleep(RETRIES.after(number)).await;
                    number += 1;
                }
                outcome => return outcome,
            }
        }
    }

    /// Takes tokens and sends nothing: for buckets that count resources instead of requests.
    pub async fn take(&self, action: Action, tokens: usize) -> Result<(), CloudError> {
        let began = Instant::now();
        let gate = self.budget.gate(action);
        let span =
            info_span!("budget.wait", action = action.name, priority = ?self.caller.priority);
        for _ in 0..tokens {
            let pass = gate.pass(&self.caller).instrument(span.clone());
            tokio::select! {
                biased;
                () = self.caller_gone.cancelled() => {
                    let message = "the caller went away before the request was sent";
                    return Err(CloudError::new(ErrorKind::Overloaded, "Cancelled", message));
                }
                passed = pass => passed?,
            }
        }
        self.budget.metrics.waited(action, began.elapsed());
        Ok(())
    }

    /// Takes the token for the next [`send`](Self::send) now, so that a batch can go on growing
    /// during the wait. That send makes one attempt: the retry is a new and larger batch.
    pub(crate) async fn prepay(&self, action: Action) -> Result<(), CloudError> {
        self.take(action, 1).await?;
        *self.prepaid.lock() = Some(action.name);
        Ok(())
    }

    async fn request<T>(
        &self,
        action: Action,
        attempt: u32,
        request: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<T, CloudError> {
        let span = info_span!(
            "cloud.request",
            otel.name = action.name,
            otel.kind = "client",
            otel.status_code = Empty,
            rpc.method = action.name,
            error.code = Empty,
            attempt,
        );
        let began = Instant::now();
        let outcome = timeout(REQUEST_DEADLINE, request)
            .instrument(span.clone())
            .await
            .unwrap_or_else(|_| {
                let message = format!("{} took over {REQUEST_DEADLINE:?}", action.name);
                Err(CloudError::new(ErrorKind::Unavailable, "Timeout", message))
            });
        let error = outcome.as_ref().err();
        if let Some(error) = error {
            span.record("otel.status_code", "error");
            span.record("error.code", error.code.as_str());
        }
        self.budget.gate(action).record(error);
        self.budget.metrics.sent(action, error, began.elapsed());
        outcome
    }
}
