//! What a request costs: a token of each bucket that the cloud would charge.

use std::iter::once;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    Read,
    Write,
}

/// One kind of request, with the whole account's bucket for it as the cloud documents it. A bucket
/// that is no request's own, such as a category's, is described in the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Action {
    /// The API that it belongs to. Empty for the cloud's compute API.
    pub service: &'static str,
    pub name: &'static str,
    pub kind: ActionKind,
    pub size: f64,
    /// Tokens a second.
    pub refill: f64,
    /// The buckets that it pays besides its own.
    pub shared: &'static [Action],
    /// What a token stands for, for people. Empty where it is one request.
    pub counts: &'static str,
}

impl Action {
    pub const fn read(name: &'static str, size: f64, refill: f64) -> Self {
        Self {
            service: "",
            name,
            kind: ActionKind::Read,
            size,
            refill,
            shared: &[],
            counts: "",
        }
    }

    pub const fn write(name: &'static str, size: f64, refill: f64) -> Self {
        Self {
            kind: ActionKind::Write,
            ..Self::read(name, size, refill)
        }
    }

    pub const fn of(self, service: &'static str) -> Self {
        Self { service, ..self }
    }

    /// Also pays `shared`, which lists the narrowest first: a category, then the account. A bucket
    /// that any read pays must be made by [`read`](Self::read), and so gets the read share.
    pub const fn within(self, shared: &'static [Action]) -> Self {
        Self { shared, ..self }
    }

    pub const fn counting(self, counts: &'static str) -> Self {
        Self { counts, ..self }
    }

    /// Its name in flags, metrics and the status.
    pub fn label(&self) -> String {
        match self.service {
            "" => self.name.to_owned(),
            service => format!("{service}.{}", self.name),
        }
    }

    pub(super) fn buckets(self) -> impl Iterator<Item = Action> {
        once(self).chain(self.shared.iter().copied())
    }
}
