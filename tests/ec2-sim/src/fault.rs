//! Faults that a test injects.

use std::time::Duration;

use crate::api::ApiError;
use crate::request::Request;

#[derive(Clone)]
pub(crate) enum Effect {
    Error(ApiError),
    Throttle,
    LostReply,
    Hang,
    Delay(Duration),
    Body(String),
    Flood(usize),
}

type Condition = Box<dyn Fn(&Request) -> bool + Send>;

/// Strikes every request until cleared, unless narrowed by `on`, `when`, `times` or
/// `after_writes`.
pub struct Fault {
    effect: Effect,
    conditions: Vec<Condition>,
    remaining: usize,
    /// How many writes must take effect before it strikes.
    writes_to_go: usize,
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            conditions: Vec::new(),
            remaining: usize::MAX,
            writes_to_go: 0,
        }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::new(Effect::Error(ApiError::new(status, code, message)))
    }

    /// 500 `InternalError`.
    pub fn internal_error() -> Self {
        Self::new(Effect::Error(ApiError::internal()))
    }

    /// 503 `RequestLimitExceeded`, or ELB's 400 `Throttling`.
    pub fn throttle() -> Self {
        Self::new(Effect::Throttle)
    }

    /// The request takes effect, and is answered with 500 `InternalError` all the same.
    pub fn lost_reply() -> Self {
        Self::new(Effect::LostReply)
    }

    /// The request waits, without effect, until faults are cleared. It is then served.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// The request takes effect at once, and its reply is held for `delay`.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// 200 with this body, as from a broken proxy.
    pub fn body(body: impl Into<String>) -> Self {
        Self::new(Effect::Body(body.into()))
    }

    /// 200 with this many MiB of blanks, and no `Content-Length`.
    pub fn flood(mebibytes: usize) -> Self {
        Self::new(Effect::Flood(mebibytes))
    }

    pub fn on(self, action: &str) -> Self {
        let action = action.to_owned();
        self.when(move |request| request.action == action)
    }

    /// `condition` runs under the simulator's lock, so it must not call the simulator.
    pub fn when(mut self, condition: impl Fn(&Request) -> bool + Send + 'static) -> Self {
        self.conditions.push(Box::new(condition));
        self
    }

    pub fn times(mut self, times: usize) -> Self {
        self.remaining = times;
        self
    }

    /// It begins once this many more writes have taken effect.
    pub fn after_writes(mut self, writes: usize) -> Self {
        self.writes_to_go = writes;
        self
    }

    pub(crate) fn count_write(&mut self) {
        self.writes_to_go = self.writes_to_go.saturating_sub(1);
    }

    pub(crate) fn strike(&mut self, request: &Request) -> Option<Effect> {
        let is_armed = self.remaining > 0 && self.writes_to_go == 0;
        let strikes = is_armed && self.conditions.iter().all(|holds| holds(request));
        strikes.then(|| {
            self.remaining -= 1;
            self.effect.clone()
        })
    }
}
