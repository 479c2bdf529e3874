//! What the budgets say is wrong between the provider and the cloud, for `status` and `doctor`.

use bulkhead_proto::v1::BudgetStatus;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Throttled,
    Failing,
    Denied,
}

/// All the actions that have one kind of trouble.
pub struct Trouble {
    kind: Kind,
    /// Empty if the provider has one scope.
    pub scope: String,
    pub detail: String,
}

impl Trouble {
    pub fn all(budgets: &[BudgetStatus]) -> impl Iterator<Item = Self> {
        let kinds = [Kind::Throttled, Kind::Failing, Kind::Denied];
        let scopes = budgets.chunk_by(|one, next| one.scope == next.scope);
        scopes.flat_map(move |own| kinds.into_iter().filter_map(|kind| Self::of(kind, own)))
    }

    fn of(kind: Kind, budgets: &[BudgetStatus]) -> Option<Self> {
        let (word, has): (_, fn(&BudgetStatus) -> bool) = match kind {
            Kind::Throttled => ("throttled in the last minute", |it| it.throttled),
            Kind::Failing => ("failing", |it| {
                !it.last_error.is_empty() && !it.denied && !it.throttled
            }),
            Kind::Denied => ("denied", |it| it.denied),
        };
        let hit = Vec::from_iter(budgets.iter().filter(|budget| has(budget)));
        let actions = Vec::from_iter(hit.iter().map(|it| it.action.as_str())).join(", ");
        let detail = match hit.iter().find(|it| !it.last_error.is_empty()) {
            Some(example) => format!("{word}: {actions} ({})", example.last_error),
            None => format!("{word}: {actions}"),
        };
        let scope = hit.first()?.scope.clone();
        Some(Self {
            kind,
            scope,
            detail,
        })
    }

    pub fn is_denial(&self) -> bool {
        self.kind == Kind::Denied
    }

    pub fn fix(&self) -> &'static str {
        match self.kind {
            Kind::Throttled => {
                "the provider has slowed down and keeps trying. If it lasts, find what else uses \
                 the account's limit in this region, such as other clusters, and lower its share \
                 (Bulkhead's are --read-share and --write-share), or have the limit raised"
            }
            Kind::Failing => {
                "check that the provider can reach the cloud (endpoint, proxy, DNS and firewall), \
                 and look at the cloud's status page"
            }
            Kind::Denied => "check the provider's credentials, and its policy for these actions",
        }
    }
}
