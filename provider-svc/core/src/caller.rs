//! On whose behalf work is done.

use std::{fmt::Display, sync::Arc};

use bulkhead_service_kit::telemetry::{AUDIT, can_record};

use crate::error::{CloudError, ErrorKind};

/// Who goes first when the budget is short; earlier variants do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Joining,
    Normal,
    Background,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// What fair shares go by: a certificate or a connection, never a name that a client chose.
    pub client: Arc<str>,
    pub priority: Priority,
}

impl Caller {
    /// The provider's own work, which yields to every client's.
    pub fn background() -> Self {
        Self::provider(Priority::Background)
    }

    pub(crate) fn provider(priority: Priority) -> Self {
        Self {
            client: "provider".into(),
            priority,
        }
    }
}

/// The client on whose behalf a duty works.
#[derive(Clone, Debug)]
pub struct Requester {
    /// Its certificate's identity, or its connection.
    pub principal: Arc<str>,
    /// The name that it gave itself, cleaned.
    pub client_id: Arc<str>,
}

impl Requester {
    pub fn caller(&self) -> Caller {
        Caller {
            client: self.principal.clone(),
            priority: Priority::Normal,
        }
    }

    /// The log line that each write to the cloud leaves. If the write may have `destroyed`
    /// something, it is never dropped. Other writes go on while the log is stuck, so theirs must
    /// not pile up.
    pub fn audit(&self, action: &str, target: &str, outcome: impl Display, destroyed: bool) {
        macro_rules! log_to {
            ($log_target:expr) => {
                tracing::info!(
                    target: $log_target,
                    principal = &*self.principal,
                    client_id = &*self.client_id,
                    action,
                    target,
                    outcome = outcome.to_string(),
                    "audit",
                )
            };
        }
        if destroyed || can_record() {
            log_to!(AUDIT);
        } else {
            log_to!("bulkhead::audit::droppable");
        }
    }
}

/// Fails while a destructive write would go unrecorded.
pub(crate) fn check_log() -> Result<(), CloudError> {
    let message = "nothing is destroyed while the provider's standard error is not being read, \
                   because it could not be recorded";
    let stuck = || CloudError::new(ErrorKind::Cancelled, "LogStuck", message);
    can_record().then_some(()).ok_or_else(stuck)
}
