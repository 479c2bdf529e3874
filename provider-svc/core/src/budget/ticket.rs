//! Sends requests to the cloud. Every attempt takes the same steps: the wait for its tokens, the
//! last look at its target, and the check of its caller's authority.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use async_trait::async_trait;
use bulkhead_service_kit::backoff::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{Instrument, field::Empty, info_span};

use super::{Action, ActionKind, Budget, gate::Tokens};
use crate::{
    authority::Permit,
    caller::{Caller, check_log},
    error::{CloudError, ErrorKind},
};

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 4;
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(2),
};
/// How old the last look may be, for a first attempt that did not wait for its tokens.
const RECENT_LOOK: Duration = Duration::from_secs(3);

/// Reads a write's target once more, since no wait may come between that read and the write.
#[async_trait]
pub trait LastLook: Send + Sync {
    /// Fails unless a read that began within `max_age` still calls for the write.
    async fn confirm(&self, max_age: Duration) -> Result<(), CloudError>;
}

/// A caller's way to the cloud. Dropping one of its futures drops a request not yet sent.
pub struct Ticket {
    budget: Arc<Budget>,
    caller: Caller,
    /// The action for which a token is already held.
    prepaid: Mutex<Option<Action>>,
    /// One for each call that it serves. With none, it only reads.
    permits: Vec<Permit>,
    last_look: Option<Arc<dyn LastLook>>,
    destroys: bool,
    /// When its last send must have ended.
    deadline: Option<Instant>,
}

impl Ticket {
    pub(super) fn new(budget: Arc<Budget>, caller: Caller) -> Self {
        Self {
            budget,
            caller,
            prepaid: Mutex::new(None),
            permits: Vec::new(),
            last_look: None,
            destroys: false,
            deadline: None,
        }
    }

    /// Lets it write, and makes it send nothing once none of `permits` holds.
    pub(crate) fn permitted_by(self, permits: Vec<Permit>) -> Self {
        Self { permits, ..self }
    }

    /// Gives each send half of the time that is left, so that one that hangs leaves some for those
    /// that follow. Only for reads and dry runs, since it drops a request that is under way.
    pub(crate) fn hurried(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// A copy that takes `last_look` before each attempt at a write.
    pub(crate) fn with_last_look(&self, last_look: impl LastLook + 'static) -> Self {
        Self {
            last_look: Some(Arc::new(last_look)),
            ..self.without_last_look()
        }
    }

    /// A copy that, if `destroys`, sends no write unless the log can record it.
    pub(crate) fn destroying(&self, destroys: bool) -> Self {
        Self {
            last_look: self.last_look.clone(),
            destroys,
            ..self.without_last_look()
        }
    }

    /// A copy for a write that destroys nothing, whatever has become of the target.
    pub fn without_last_look(&self) -> Self {
        Self::new(self.budget.clone(), self.caller.clone()).permitted_by(self.permits.clone())
    }

    /// Calls `attempt`, which must make exactly one request, until it succeeds or the attempts
    /// are used up. Each call costs a token of each of the action's buckets, and has a deadline.
    pub async fn send<T, F>(&self, action: Action, attempt: impl Fn() -> F) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        if self.prepaid.lock().take_if(|a| *a == action).is_some() {
            return self.request(action, 1, &attempt).await;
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
        let (mut number, mut earlier) = (1, None);
        let now = Instant::now();
        let give_up_at = self.deadline.map(|at| now + at.duration_since(now) / 2);
        loop {
            let ready = self.get_ready(action, (resource, count), earlier.is_some());
            let ready = before(give_up_at, pin!(self.while_permitted(ready))).await;
            let outcome = match ready {
                Some(Ok(())) => {
                    before(give_up_at, pin!(self.request(action, number, &attempt))).await
                }
                Some(Err(error)) => Some(Err(error)),
                None => {
                    let message = format!("the budget had no token for {} in time", action.name);
                    Some(Err(CloudError::new(
                        ErrorKind::Cancelled,
                        "NoBudget",
                        message,
                    )))
                }
            };
            let Some(outcome) = outcome else {
                let message = format!("{} was not answered in time", action.name);
                let late = || CloudError::new(ErrorKind::Unavailable, "Timeout", message);
                return Err(earlier.unwrap_or_else(late));
            };
            let Err(error) = outcome else {
                return outcome;
            };
            if error.kind == ErrorKind::Throttled && count > 0 {
                self.budget.gate(resource).shrink();
            }
            match error.kind {
                kind if kind.is_unsent() => return Err(error.after(earlier)),
                // The other callers of a shared request still want theirs.
                ErrorKind::Abandoned => {}
                kind if kind.is_retryable() && number < ATTEMPTS => {
                    if before(give_up_at, pin!(sleep(RETRIES.after(number))))
                        .await
                        .is_none()
                    {
                        return Err(error);
                    }
                    number += 1;
                }
                _ => return Err(error),
            }
            earlier = Some(error);
        }
    }

    /// Takes the tokens for the next [`send`](Self::send) now, so that a batch can go on growing
    /// during the wait. That send makes one attempt: the retry is a new and larger batch.
    pub(crate) async fn prepay(&self, action: Action) -> Result<(), CloudError> {
        (self.while_permitted(self.get_ready(action, (action, 0), false))).await?;
        *self.prepaid.lock() = Some(action);
        Ok(())
    }

    /// How many of `wanted` tokens of this bucket could be had without a wait.
    pub(crate) fn tokens_at_hand(&self, bucket: Action, wanted: usize) -> usize {
        self.budget.gate(bucket).at_hand(wanted)
    }

    /// Pays for one attempt and takes the last look. If that fails, the tokens go back.
    async fn get_ready(
        &self,
        action: Action,
        resources: (Action, usize),
        is_retry: bool,
    ) -> Result<(), CloudError> {
        let costs = [resources].into_iter().filter(|(_, count)| *count > 0);
        let mut taken = Vec::new();
        for (bucket, count) in costs.chain(action.buckets().map(|bucket| (bucket, 1))) {
            taken.push(self.take(bucket, count).await?);
        }
        if let (Some(last_look), ActionKind::Write) = (&self.last_look, action.kind) {
            let waited = is_retry || taken.iter().any(Tokens::waited);
            // The look is a read, and must not wait for tokens that are held here.
            (taken.extract_if(.., |tokens| tokens.kind() == ActionKind::Read))
                .for_each(Tokens::spend);
            let max_age = if waited { Duration::ZERO } else { RECENT_LOOK };
            last_look.confirm(max_age).await?;
        }
        taken.into_iter().for_each(Tokens::spend);
        Ok(())
    }

    pub(super) async fn take(&self, bucket: Action, count: usize) -> Result<Tokens, CloudError> {
        let (began, gate) = (Instant::now(), self.budget.gate(bucket));
        let span = info_span!("budget.wait", action = gate.label, priority = ?self.caller.priority);
        let tokens = gate.take(&self.caller, count).instrument(span).await?;
        self.budget.metrics.waited(&gate.label, began.elapsed());
        Ok(tokens)
    }

    /// The permits that hold now, or why none does.
    fn valid_permits(&self) -> Result<Vec<&Permit>, CloudError> {
        let (mut valid, mut refusal) = (Vec::new(), None);
        for permit in &self.permits {
            match permit.check() {
                Ok(()) => valid.push(permit),
                Err(why) => refusal = Some(why),
            }
        }
        refusal.filter(|_| valid.is_empty()).map_or(Ok(valid), Err)
    }

    async fn while_permitted(
        &self,
        work: impl Future<Output = Result<(), CloudError>>,
    ) -> Result<(), CloudError> {
        let all_lapsed = async {
            loop {
                let valid = self.valid_permits()?;
                if valid.is_empty() {
                    return std::future::pending().await;
                }
                for permit in valid {
                    permit.lapsed().await;
                }
            }
        };
        tokio::select! {
            biased;
            refusal = all_lapsed => refusal,
            outcome = work => outcome,
        }
    }

    /// The one place from which a request leaves.
    async fn request<T, F>(
        &self,
        action: Action,
        number: u32,
        attempt: &impl Fn() -> F,
    ) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let permits = self.valid_permits()?;
        if action.kind == ActionKind::Write && permits.is_empty() {
            let message = format!("{} is a write, and no caller asked for it", action.name);
            return Err(CloudError::new(ErrorKind::Withheld, "NoPermit", message));
        }
        if action.kind == ActionKind::Write && self.destroys {
            check_log()?;
        }
        let gate = self.budget.gate(action);
        let span = info_span!(
            "cloud.request",
            otel.name = gate.label,
            otel.kind = "client",
            otel.status_code = Empty,
            rpc.method = action.name,
            error.code = Empty,
            "error.type" = Empty,
            attempt = number,
        );
        let began = Instant::now();
        let outcome = timeout(REQUEST_DEADLINE, while_authorised(&permits, attempt()))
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
            span.record("error.type", error.code.as_str());
            if error.kind.is_unsent() {
                return outcome;
            }
        }
        gate.record(error, self.budget.scope());
        // A refusal does not say which bucket was empty.
        if error.is_some_and(|error| error.kind == ErrorKind::Throttled) {
            for shared in action.shared {
                self.budget.gate(*shared).record(error, self.budget.scope());
            }
        }
        (self.budget.metrics).sent(&gate.label, error, began.elapsed());
        outcome
    }
}

/// `None` if there is a deadline and it came first. `work` is pinned by the caller, so that a
/// large future is not held twice.
async fn before<T>(deadline: Option<Instant>, work: impl Future<Output = T> + Unpin) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

/// Reads the clock each time `request` would go on, and drops it once any authority has run out:
/// it may still be waiting for credentials or a connection, or this process may have been frozen.
/// A caller that merely leaves stops nothing here, so that the outcome is known.
async fn while_authorised<T>(
    permits: &[&Permit],
    request: impl Future<Output = Result<T, CloudError>>,
) -> Result<T, CloudError> {
    let mut request = pin!(request);
    poll_fn(|context| {
        let authorised = permits.iter().try_for_each(|one| one.check_authority());
        match authorised {
            Ok(()) => request.as_mut().poll(context),
            Err(why) => Poll::Ready(Err(why.abandoned())),
        }
    })
    .await
}
