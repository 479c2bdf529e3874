//! Moves a Classic load balancer to the subnets that its Service names. Discovered ones stay.

use std::collections::BTreeSet;

use bulkhead_provider_core::cloud::{CloudError, balancing::Failure};

use crate::balancing::{
    actions::v1,
    annotations as key,
    api::request,
    model::{Subnet, join},
    problems::{blame, invalid},
    subnets::FREE_ADDRESSES,
    survey::HeldClassic,
    visit::{Regardless, Visit},
    wish::Wish,
};

impl Visit {
    /// New zones come first. A zone has one subnet at most, so it is out of use during a swap.
    pub(super) async fn ensure_zones(
        &self,
        wish: &Wish,
        classic: &mut HeldClassic,
    ) -> Result<(), Failure> {
        if wish.subnets.is_empty() {
            return Ok(());
        }
        let wanted = self.subnets(&wish.subnets).await??;
        let actual = self.subnets_of(&classic.front).await?;
        let beyond = |these: &[Subnet], those: &[Subnet]| -> BTreeSet<String> {
            let alone = these
                .iter()
                .filter(|it| those.iter().all(|other| other.zone != it.zone));
            alone.map(|subnet| subnet.id.clone()).collect()
        };
        let refused = |error| blame(key::SUBNETS, error);
        (self.attach(classic, beyond(&wanted, &actual)).await).map_err(refused)?;
        for old in &actual {
            let Some(new) = wanted
                .iter()
                .find(|it| it.zone == old.zone && it.id != old.id)
            else {
                continue;
            };
            if new.free_addresses.is_some_and(|free| free < FREE_ADDRESSES) {
                let why = format!("{} has fewer than {FREE_ADDRESSES} free addresses", new.id);
                return Err(invalid(key::SUBNETS, why));
            }
            if classic.front.subnets.len() == 1 {
                let why = "a load balancer's only subnet cannot be swapped within its zone. Add a \
                           subnet of another zone for a while";
                self.not_in_effect(key::SUBNETS, why);
                continue;
            }
            let (visit, only) = (self.uninterrupted(), |it: &Subnet| [it.id.clone()].into());
            self.detach(classic, only(old)).await?;
            if let Err(error) = visit.attach(classic, only(new)).await {
                visit.attach(classic, only(old)).await?;
                return Err(refused(error));
            }
        }
        Ok(self.detach(classic, beyond(&actual, &wanted)).await?)
    }

    async fn attach(
        &self,
        classic: &mut HeldClassic,
        ids: BTreeSet<String>,
    ) -> Result<(), CloudError> {
        if ids.is_empty() {
            return Ok(());
        }
        let attach = (self.elb.api.v1.attach_load_balancer_to_subnets())
            .load_balancer_name(self.name())
            .set_subnets(Some(ids.iter().cloned().collect()));
        let change = self.change(v1::ATTACH_SUBNETS, format!("enter {}", join(&ids)));
        self.write(&classic.known, change, request!(attach)).await?;
        classic.edit(|classic| classic.front.subnets.extend(ids));
        Ok(())
    }

    async fn detach(
        &self,
        classic: &mut HeldClassic,
        ids: BTreeSet<String>,
    ) -> Result<(), CloudError> {
        if ids.is_empty() {
            return Ok(());
        }
        let detach = (self.elb.api.v1.detach_load_balancer_from_subnets())
            .load_balancer_name(self.name())
            .set_subnets(Some(ids.iter().cloned().collect()));
        let change = self.change(v1::DETACH_SUBNETS, format!("leave {}", join(&ids)));
        (self.destroy(&classic.known, change, Regardless, request!(detach))).await?;
        classic.edit(|classic| classic.front.subnets.retain(|id| !ids.contains(id)));
        Ok(())
    }
}
