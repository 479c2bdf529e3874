//! What the removal of a live machine's route has in common with that of its backend.

use std::time::Duration;

use super::{Checker, CloudRequest, Rule};

/// The time that a request may take from a running provider to the cloud.
const TRANSIT: Duration = Duration::from_secs(2);

impl Checker {
    /// The cloud cannot make a removal depend on anything, so one that was right when it was
    /// decided can come late, but only while the leader that decided it has authority.
    pub(super) fn is_shortly_after(&self, request: &CloudRequest, since: Duration) -> bool {
        let delay = TRANSIT + self.delay(&request.provider, since..request.at);
        request.at - since <= self.settings.renew_deadline + delay
    }

    /// A live machine has lost something. That breaks `rule`, unless it passed for dead.
    pub(super) fn see_loss(&mut self, id: &str, at: Duration, rule: Rule, detail: String) {
        let history = self.machines.get_mut(id).expect("a launched machine");
        if !history.looked_gone(at, self.settings.grace) {
            return self.violate(rule, detail);
        }
        history.doubtful_removals.push((rule, detail));
        if history.deletion_judged {
            self.judge_doubtful_removals(id);
        }
    }

    /// Absence alone costs nothing: the Node must have been deleted, which the watch may tell late.
    pub(super) fn judge_doubtful_removals(&mut self, id: &str) {
        let Some(history) = self.machines.get_mut(id) else {
            return;
        };
        let deleted = history.deletion_judged;
        for (rule, detail) in std::mem::take(&mut history.doubtful_removals) {
            match deleted {
                true => self.count("removals after the Node of a denied machine had gone"),
                false => self.violate(rule, detail),
            }
        }
    }
}
