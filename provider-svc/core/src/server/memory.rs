//! The memory held for clients. Whatever a client can make the provider keep is counted here
//! first, by an estimate, and refused past that client's limit or its class's.

use std::time::Duration;

use tonic::Status;

use super::{
    class::Class,
    status::refusal,
    usage::{Slot, Usage},
};

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
/// The last quarter of a client's limit is for amounts up to this, so that its large calls
/// cannot shut out its own health checks and renewals.
const SMALL: usize = 64 * KIB;

/// One client's part of the memory.
pub(super) struct Account {
    class: Class,
    own: Usage,
    all: Usage,
    /// The limit for all clients together, of which the others are fractions.
    limit: usize,
}

/// Bytes that count against an [`Account`] until this is dropped.
pub(super) struct Held {
    _permits: [Slot; 2],
}

impl Account {
    pub fn new(class: Class, all: Usage, limit: usize) -> Self {
        Self {
            class,
            own: Usage::default(),
            all,
            limit,
        }
    }

    pub fn is_light(&self) -> bool {
        self.own.get() < self.limit / 16
    }

    pub fn hold(&self, bytes: usize) -> Result<Held, Status> {
        let own_limit = match self.class {
            Class::Stranger => self.limit / 32,
            _ if bytes > SMALL => self.limit / 4,
            _ => self.limit / 3,
        };
        // Anyone on the host can be many loopback clients, so those give way to certificates.
        let eighths = match self.class {
            Class::Stranger | Class::Loopback => 4,
            Class::Reader => 6,
            Class::Socket | Class::Writer if self.is_light() => 8,
            Class::Socket | Class::Writer => 7,
        };
        let shared_limit = self.limit / 8 * eighths;
        let refuse = |whom: &str, limit: usize| {
            let mebibytes = limit as f64 / MIB as f64;
            let limit = format!("the limit on memory held for {whom} is {mebibytes:.1} MiB");
            refusal(limit, Duration::ZERO)
        };
        let own =
            (self.own.take(bytes, own_limit)).ok_or_else(|| refuse("one client", own_limit))?;
        let shared = (self.all.take(bytes, shared_limit))
            .ok_or_else(|| refuse("all clients together", shared_limit))?;
        Ok(Held {
            _permits: [own, shared],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_leaves_room_for_those_above_it() {
        let all = Usage::default();
        let mut held = Vec::new();
        for (class, clients, each, expected) in [
            (Class::Stranger, 1, MIB, 3),
            (Class::Loopback, 1, MIB, 3 + 24),
            (Class::Loopback, 100, MIB, 48),
            (Class::Reader, 100, MIB, 72),
            (Class::Writer, 1, MIB, 84),
            (Class::Socket, 100, MIB, 96),
        ] {
            for _ in 0..clients {
                let account = Account::new(class, all.clone(), 96 * MIB);
                held.extend(std::iter::from_fn(|| account.hold(each).ok()));
            }
            assert_eq!(all.get(), expected * MIB, "{class:?}");
        }
        drop(held);
        assert_eq!(all.get(), 0);
    }

    #[test]
    fn a_client_s_large_calls_leave_room_for_its_small_ones() {
        let account = Account::new(Class::Writer, Usage::default(), 96 * MIB);
        let _large = account.hold(24 * MIB).unwrap();
        let refused = account.hold(SMALL + 1).err().unwrap();
        assert!(refused.message().contains("one client is 24.0 MiB"));
        assert!(account.hold(SMALL).is_ok());
    }
}
