//! On whose behalf work is done.

use std::{fmt::Display, sync::Arc};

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

    /// The log line that each write to the cloud leaves.
    pub fn audit(&self, action: &str, target: &str, outcome: impl Display) {
        tracing::info!(
            target: "bulkhead::audit",
            principal = &*self.principal,
            client_id = &*self.client_id,
            action,
            target,
            outcome = outcome.to_string(),
            "audit",
        );
    }
}
