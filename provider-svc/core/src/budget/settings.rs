//! How much of the cloud's buckets this process may use.

use std::{collections::BTreeMap, fmt};

use super::{
    Action, ActionKind,
    bucket::{Allowance, Allowances},
    lender::Shares,
};

/// Lending leaves a replica a token every 20 s, which a caller's usual deadline can wait for.
const LEAST_KEPT_RATE: f64 = 0.05;

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetSettings {
    pub read_share: f64,
    pub write_share: f64,
    /// What a pool, if there is one, has for all clusters on top of their own shares.
    pub pool_share: f64,
    /// How many processes divide those shares between them.
    pub replicas: u32,
    /// What each keeps of its part. It lends the rest to the one that serves the leader.
    pub own_part: f64,
    /// An account's own bucket size and refill rate, where they are not the documented ones.
    pub cloud_limits: BTreeMap<String, (f64, f64)>,
    /// Shares of single actions, in place of the read or write share.
    pub action_shares: BTreeMap<String, f64>,
}

impl Default for BudgetSettings {
    fn default() -> Self {
        Self {
            read_share: 0.25,
            write_share: 0.5,
            pool_share: 0.5,
            replicas: 1,
            own_part: 1.0 / 6.0,
            cloud_limits: BTreeMap::new(),
            action_shares: BTreeMap::new(),
        }
    }
}

/// The shares, under the keys that the budget file has for them.
impl fmt::Display for BudgetSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "read-share:{},write-share:{}",
            self.read_share, self.write_share
        )?;
        if self.pool_share != Self::default().pool_share {
            write!(out, ",pool-share:{}", self.pool_share)?;
        }
        let mut actions = self.action_shares.iter();
        actions.try_for_each(|(action, share)| write!(out, ",{action}:{share}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error("{0:?} is not a share; give a number above 0 and at most 1, such as 0.1, 1/30 or 5%")]
    Share(String),
    #[error("{0:?} is not a limit; give ACTION=SIZE/RATE with both numbers above 0")]
    Limit(String),
    #[error("{name:?} is not an action of this cloud; it has {known}")]
    Action { name: String, known: String },
}

impl BudgetSettings {
    pub(super) fn lends(&self) -> bool {
        self.replicas > 1 && self.own_part < 1.0
    }

    /// The size and refill rate of the account's bucket.
    fn cloud_limit(&self, action: Action) -> (f64, f64) {
        let documented = (action.size, action.refill);
        *(self.cloud_limits.get(&action.label())).unwrap_or(&documented)
    }

    fn share(&self, action: Action) -> f64 {
        match (self.action_shares.get(&action.label()), action.kind) {
            (Some(share), _) => *share,
            (None, ActionKind::Read) => self.read_share,
            (None, ActionKind::Write) => self.write_share,
        }
    }

    /// The largest that any of `actions` has, of each kind.
    pub(super) fn shares(&self, actions: impl Iterator<Item = Action> + Clone) -> Shares {
        let largest = |kind| {
            let of_kind = actions.clone().filter(|action| action.kind == kind);
            of_kind.map(|action| self.share(action)).fold(0.0, f64::max)
        };
        Shares {
            own_reads: largest(ActionKind::Read),
            own_writes: largest(ActionKind::Write),
            pool: self.pool_share,
        }
    }

    /// The pool's bucket, for all clusters together.
    pub(super) fn pooled(&self, action: Action) -> Allowance {
        let (size, refill) = self.cloud_limit(action);
        Allowance {
            burst: size * self.pool_share,
            rate: refill * self.pool_share,
        }
    }

    /// The borrower's and the other replicas' own add up to the cluster's share.
    pub(super) fn allowances(&self, action: Action) -> Allowances {
        let ((size, refill), share) = (self.cloud_limit(action), self.share(action));
        let replicas = f64::from(self.replicas);
        let kept = if self.lends() { self.own_part } else { 1.0 };
        let even_rate = refill * share / replicas;
        let kept_rate = (even_rate * kept).max(even_rate.min(LEAST_KEPT_RATE));
        let own = Allowance {
            burst: (size * share * kept / replicas).max(1.0),
            // The product of two tiny numbers is zero, and the bucket divides by its rate.
            rate: kept_rate.max(f64::MIN_POSITIVE),
        };
        let rest = |whole: f64, own: f64| (whole * share - own * (replicas - 1.0)).max(own);
        let borrowing = Allowance {
            burst: rest(size, own.burst),
            rate: rest(refill, own.rate),
        };
        Allowances { own, borrowing }
    }

    /// Records the account's own bucket for an action, named in any letter case.
    pub fn set_cloud_limit(
        &mut self,
        actions: &[Action],
        name: &str,
        limit: (f64, f64),
    ) -> Result<(), SettingsError> {
        let action = find_action(actions, name)?;
        self.cloud_limits.insert(action, limit);
        Ok(())
    }
}

/// The label of the bucket that `name` stands for.
pub(super) fn find_action(actions: &[Action], name: &str) -> Result<String, SettingsError> {
    let buckets = actions.iter().flat_map(|action| action.buckets());
    let mut labels = Vec::new();
    for label in buckets.map(|bucket| bucket.label()) {
        if label.eq_ignore_ascii_case(name) {
            return Ok(label);
        }
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    Err(SettingsError::Action {
        name: name.to_owned(),
        known: labels.join(", "),
    })
}

fn positive(text: &str) -> Option<f64> {
    let number: f64 = text.trim().parse().ok()?;
    (number.is_normal() && number > 0.0).then_some(number)
}

fn pair(text: &str) -> Option<(f64, f64)> {
    let (left, right) = text.split_once('/')?;
    positive(left).zip(positive(right))
}

/// Reads `0.1`, `1/30` or `5%`.
pub fn parse_share(text: &str) -> Result<f64, SettingsError> {
    let percent = || Some(positive(text.strip_suffix('%')?)? / 100.0);
    (positive(text).or_else(percent))
        .or_else(|| pair(text).map(|(part, whole)| part / whole))
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or_else(|| SettingsError::Share(text.to_owned()))
}

/// Reads `ACTION=SIZE/RATE`.
pub fn parse_cloud_limit(text: &str) -> Result<(String, (f64, f64)), SettingsError> {
    text.split_once('=')
        .and_then(|(action, limit)| Some((action.trim().to_owned(), pair(limit)?)))
        .ok_or_else(|| SettingsError::Limit(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_fractions_of_the_whole() {
        for (text, share) in [("0.1", 0.1), ("1/4", 0.25), ("50%", 0.5), ("1", 1.0)] {
            assert_eq!(parse_share(text), Ok(share));
        }
        for text in ["0", "-1", "25", "1/0", "NaN", "inf", "", "0,5", "150%"] {
            assert_eq!(parse_share(text), Err(SettingsError::Share(text.into())));
        }
    }

    #[test]
    fn the_allowance_follows_kind_replicas_and_raised_limits() {
        let read = Action::read("Read", 100.0, 20.0);
        let write = Action::write("Write", 50.0, 5.0);
        let sizes = |settings: &BudgetSettings, action| {
            let Allowances { own, borrowing } = settings.allowances(action);
            [own, borrowing].map(|it| (it.burst, it.rate))
        };
        let mut settings = BudgetSettings::default();
        assert_eq!(sizes(&settings, read), [(25.0, 5.0); 2]);
        assert_eq!(sizes(&settings, write), [(25.0, 2.5); 2]);
        let tiny = Action::read("Tiny", 1.0, 1.0);
        assert_eq!(sizes(&settings, tiny), [(1.0, 0.25); 2]);

        (settings.replicas, settings.own_part) = (2, 1.0);
        let (name, limit) = parse_cloud_limit("read=400/80").unwrap();
        settings.set_cloud_limit(&[read], &name, limit).unwrap();
        assert_eq!(sizes(&settings, read), [(50.0, 10.0); 2]);
        assert!(settings.set_cloud_limit(&[read], "Raed", limit).is_err());

        (settings.replicas, settings.own_part) = (4, 0.125);
        assert_eq!(sizes(&settings, read), [(3.125, 0.625), (90.625, 18.125)]);
        // No bucket is under one token, which the borrower must leave to the others.
        assert_eq!(sizes(&settings, write).map(|it| it.0), [1.0, 22.0]);
        let [own, borrowing] = sizes(&settings, tiny).map(|it| it.1);
        assert!(
            own == 0.05 && (borrowing - 0.1).abs() < 1e-9,
            "{own}, {borrowing}"
        );
    }
}
