//! For how long a write may be sent: while its caller waits, and is sure to lead.
//!
//! A call's `Authority` becomes a [`Permit`]. The budget's ticket sends no write without one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bulkhead_proto::v1::{Authority, RenewAuthorityRequest};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::error::{CloudError, Code, Error, ErrorKind};

const MAX_TERMS: usize = 4096;
const MAX_TERM_BYTES: usize = 128;
const LONGEST_VALIDITY: Duration = Duration::from_secs(86_400);

/// One call's leave to write.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    /// The caller left, a later call took over, or the provider is stopping.
    cancelled: CancellationToken,
    term: Option<Arc<Term>>,
}

/// One spell of leadership.
#[derive(Debug)]
struct Term {
    /// Once it has ended, when it did.
    deadline: Mutex<Instant>,
    ended: CancellationToken,
}

/// The terms that callers have named, and the clock by which they run out.
pub(crate) struct Terms {
    /// Tells this process's readings of the clock from any other's.
    prefix: String,
    started: Instant,
    table: Mutex<TermTable>,
}

#[derive(Default)]
struct TermTable {
    by_name: BTreeMap<String, Arc<Term>>,
    /// The latest end of a term that has left the table.
    forgotten_end: Option<Instant>,
}

impl Permit {
    /// For a call that carries no authority.
    pub fn until(cancelled: CancellationToken) -> Self {
        Self {
            cancelled,
            term: None,
        }
    }

    /// The same authority, whatever becomes of the call.
    pub fn uncancellable(&self) -> Self {
        self.with_stop(CancellationToken::new())
    }

    /// The same authority, for a part of the call that can be stopped alone.
    pub fn with_stop(&self, cancelled: CancellationToken) -> Self {
        Self {
            cancelled,
            term: self.term.clone(),
        }
    }

    /// Says why nothing may be sent now.
    pub fn check(&self) -> Result<(), CloudError> {
        self.check_authority()?;
        if self.cancelled.is_cancelled() {
            let message = "the provider is stopping, or the caller left, so nothing more was sent";
            return Err(CloudError::new(ErrorKind::Cancelled, "Cancelled", message));
        }
        Ok(())
    }

    pub fn check_authority(&self) -> Result<(), CloudError> {
        let message = match &self.term {
            Some(term) if term.ended.is_cancelled() => "the caller's authority was ended",
            Some(term) if Instant::now() >= *term.deadline.lock() => {
                "the caller's authority ran out before it was renewed"
            }
            _ => return Ok(()),
        };
        let code = CloudError::NO_AUTHORITY;
        Err(CloudError::new(ErrorKind::Withheld, code, message))
    }

    /// Waits until [`check`](Self::check) fails.
    pub async fn lapsed(&self) -> CloudError {
        loop {
            if let Err(why) = self.check() {
                return why;
            }
            let Some(term) = &self.term else {
                self.cancelled.cancelled().await;
                continue;
            };
            let deadline = *term.deadline.lock();
            tokio::select! {
                biased;
                () = self.cancelled.cancelled() => {}
                () = term.ended.cancelled() => {}
                () = sleep_until(deadline) => {}
            }
        }
    }
}

impl Terms {
    pub fn new() -> Self {
        Self {
            prefix: format!("{:016x}-", fastrand::u64(..)),
            started: Instant::now(),
            table: Mutex::default(),
        }
    }

    /// The permit of a call, or why it has none even now.
    pub fn permit(
        &self,
        authority: Option<&Authority>,
        cancelled: CancellationToken,
    ) -> Result<Permit, Error> {
        let unusable = || {
            Error::aborted(
                "authority.since is another provider's reading of the clock, or too old; \
                 RenewAuthority gives a new one",
            )
        };
        let term = authority.map(|given| self.extend(given)?.ok_or_else(unusable));
        let permit = Permit {
            cancelled,
            term: term.transpose()?,
        };
        permit.check()?;
        Ok(permit)
    }

    /// Extends or ends a term, and reads the clock.
    pub fn renew(&self, request: &RenewAuthorityRequest) -> Result<String, Error> {
        match &request.authority {
            Some(authority) if request.end => self.end(&authority.term)?,
            Some(authority) => drop(self.extend(authority)?),
            None if request.end => check_name("")?,
            None => {}
        }
        let nanos = self.started.elapsed().as_nanos();
        Ok(format!("{}{nanos}", self.prefix))
    }

    /// When this very authority runs out, however long others of its term last. `None` if it does
    /// not hold here and now.
    pub fn deadline_of(&self, authority: &Authority) -> Option<Instant> {
        self.permit(Some(authority), CancellationToken::new())
            .ok()?;
        let deadline = self.parse_reading(&authority.since)? + validity(authority).ok()?;
        (Instant::now() < deadline).then_some(deadline)
    }

    /// `None` if the authority's reading of the clock is of no use here.
    fn extend(&self, authority: &Authority) -> Result<Option<Arc<Term>>, Error> {
        let Some(since) = self.parse_reading(&authority.since) else {
            return Ok(None);
        };
        check_name(&authority.term)?;
        let valid_for = validity(authority)?;
        let mut table = self.table.lock();
        // It could be a late request of a term that ended and was forgotten.
        if !table.by_name.contains_key(&authority.term) && Some(since) <= table.forgotten_end {
            return Ok(None);
        }
        let term = table.get_or_add(&authority.term, since)?;
        if !term.ended.is_cancelled() {
            let mut deadline = term.deadline.lock();
            *deadline = (since + valid_for).max(*deadline);
        }
        Ok(Some(term))
    }

    fn end(&self, name: &str) -> Result<(), Error> {
        check_name(name)?;
        let (mut table, now) = (self.table.lock(), Instant::now());
        let term = table.get_or_add(name, now)?;
        *term.deadline.lock() = now;
        term.ended.cancel();
        Ok(())
    }

    fn parse_reading(&self, reading: &str) -> Option<Instant> {
        let elapsed = Duration::from_nanos(reading.strip_prefix(&self.prefix)?.parse().ok()?);
        (elapsed <= self.started.elapsed()).then(|| self.started + elapsed)
    }
}

impl TermTable {
    fn get_or_add(&mut self, name: &str, deadline: Instant) -> Result<Arc<Term>, Error> {
        if self.by_name.len() >= MAX_TERMS && !self.by_name.contains_key(name) {
            self.forget_one()?;
        }
        let new = || Term {
            deadline: Mutex::new(deadline),
            ended: CancellationToken::new(),
        };
        let term = self.by_name.entry(name.to_owned());
        Ok(term.or_insert_with(|| Arc::new(new())).clone())
    }

    /// Forgets the term with the earliest deadline that no call is using. A term that was still
    /// running loses only time, since each of its writes brings a deadline along.
    fn forget_one(&mut self) -> Result<(), Error> {
        let unused = (self.by_name.iter()).filter(|(_, term)| Arc::strong_count(term) == 1);
        let Some((name, term)) = unused.min_by_key(|(_, term)| *term.deadline.lock()) else {
            let message = format!("too many terms have writes under way; the limit is {MAX_TERMS}");
            let wait = Duration::from_secs(1);
            return Err(Error::with_retry(Code::ResourceExhausted, message, wait));
        };
        if term.ended.is_cancelled() {
            self.forgotten_end = self.forgotten_end.max(Some(*term.deadline.lock()));
        }
        let name = name.clone();
        self.by_name.remove(&name);
        Ok(())
    }
}

fn validity(authority: &Authority) -> Result<Duration, Error> {
    let valid_for = Duration::try_from(authority.valid_for.unwrap_or_default())
        .map_err(|_| Error::invalid_argument("authority.valid_for must not be negative"))?;
    Ok(valid_for.min(LONGEST_VALIDITY))
}

fn check_name(term: &str) -> Result<(), Error> {
    match term.len() {
        1..=MAX_TERM_BYTES => Ok(()),
        length => Err(Error::invalid_argument(format!(
            "authority.term has {length} bytes; the limit is 1 to {MAX_TERM_BYTES}"
        ))),
    }
}

#[cfg(test)]
pub(crate) mod tests;
