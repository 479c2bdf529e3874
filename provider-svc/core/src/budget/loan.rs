//! The part of the cluster's share that follows the leader.
//!
//! Replicas never talk to each other. Each always leaves most of its part unused, and the leader
//! lets one of them use all of that, for no longer than it is sure to lead.

use tokio::time::Instant;

use super::{Budget, Gates};

pub(super) struct Loan {
    term: String,
    pub until: Instant,
}

impl Budget {
    /// Whether there is anything to borrow.
    pub fn lends(&self) -> bool {
        self.gates.lock().settings.lends()
    }

    pub fn is_borrowing(&self) -> bool {
        let gates = self.gates.lock();
        (gates.loan.as_ref()).is_some_and(|loan| Instant::now() < loan.until)
    }

    /// Each bucket's label, with its burst and rate during a loan.
    pub fn when_borrowing(&self) -> Vec<(String, f64, f64)> {
        let gates = self.gates.lock();
        Vec::from_iter(gates.by_action.values().map(|gate| {
            let allowance = gates.settings.allowances(gate.action).borrowing;
            (gate.label.clone(), allowance.burst, allowance.rate)
        }))
    }

    /// Begins or extends the loan. A request that comes late, or twice, changes nothing.
    pub(crate) fn borrow(&self, term: &str, until: Instant, is_first: bool) {
        let gates = &mut *self.gates.lock();
        if gates.loan.as_ref().is_none_or(|loan| loan.until < until) {
            let with_burst = is_first && gates.loan.is_none();
            gates.set_loan(term, until, with_burst);
        }
    }

    pub(crate) fn end_loan(&self, term: &str) {
        let gates = &mut *self.gates.lock();
        if gates.loan.as_ref().is_some_and(|loan| loan.term == term) {
            gates.set_loan(term, Instant::now(), false);
        }
    }
}

impl Gates {
    fn set_loan(&mut self, term: &str, until: Instant, with_burst: bool) {
        for gate in self.by_action.values() {
            gate.borrow_until(until, with_burst);
        }
        let term = term.to_owned();
        self.loan = Some(Loan { term, until });
    }
}
