//! Decides what a sync does with a Service: create, update, or only keep the backends reachable.

use bulkhead_provider_core::cloud::balancing::{Backends, Failure, ProblemKind, problem};

use super::{annotations as key, model::Kind, visit::Visit, wish::Wish};

impl Visit {
    pub async fn ensure(
        &self,
        wish: &Wish,
        is_served: bool,
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        // One write sets all the security groups, and must keep any that was added since our read.
        let noted = self.notes().named_groups;
        let is_edited = wish.errors.is_empty() && noted.is_some_and(|it| it != wish.named_groups());
        if is_edited && !self.view.classic.may_lag() && !self.view.network.may_lag() {
            self.find_by_name().await?;
        }
        let mut found = self.find().await?;
        let (kind, name) = (found.kind(wish.kind), self.name());
        self.note(|notes| notes.leaving = false);
        if found.fronts().count() > 1 {
            let message = format!(
                "both a Classic and a Network load balancer are named {name}, and only the {kind} \
                 is kept up to date. Delete the other"
            );
            (self.pass).warn(problem(ProblemKind::Immutable, key::TYPE, message));
        }
        let mut errors = wish.errors.clone();
        if !is_served || kind != wish.kind {
            let message = format!(
                "{} cannot be changed, since the Service has the {kind} {name}. Change it back, or \
                 delete the Service and make it again",
                key::TYPE
            );
            errors = vec![problem(ProblemKind::Immutable, key::TYPE, message)];
        }
        let is_valid = errors.is_empty() || self.step(Err(Failure::Problems(errors)))?;
        match kind {
            Kind::Classic => {
                let classic = found.classic.take();
                classic.iter().for_each(|it| self.publish(&it.front));
                match (classic, is_valid) {
                    (None, true) => self.create_classic(wish, backends).await,
                    (Some(it), true) => self.update_classic(wish, (&found, it), backends).await,
                    (Some(it), false) => self.keep_classic_reachable(wish, &it, backends).await,
                    (None, false) => Ok(()),
                }
            }
            Kind::Network => match (found.network.take(), is_valid) {
                (None, true) => self.create_network(wish, backends).await,
                (Some(it), true) => self.update_network(wish, (&found, it), backends).await,
                (Some(it), false) => self.keep_network_reachable(&it, backends).await,
                (None, false) => Ok(()),
            },
        }
    }
}
