//! On whose behalf work is done.

use std::sync::Arc;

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
