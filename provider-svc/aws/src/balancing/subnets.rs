//! Where a load balancer is put.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Backends, Failure, ProblemKind},
};

use super::{
    annotations::{self as key, quote},
    api::vpc::Terrain,
    model::{Front, Subnet},
    problems::invalid,
    visit::Visit,
    wish::Wish,
};

/// ELB refuses a subnet with fewer.
pub(super) const FREE_ADDRESSES: i32 = 8;

impl Visit {
    /// The subnets for a new load balancer.
    pub async fn place(
        &self,
        wish: &Wish,
        backends: &dyn Backends,
    ) -> Result<Vec<Subnet>, Failure> {
        if self.elb.api.vpc.is_empty() {
            let message = "a load balancer cannot be made, since the cluster's VPC is not known. \
                           Pass --vpc-id to the provider, or set VPC in the cloud-config";
            return Err(Failure::new(ProblemKind::Invalid, "", message));
        }
        let (ticket, since) = (self.shared_ticket(), self.began);
        let (_, all) = self.elb.subnets(&ticket, since).await?;
        if !wish.subnets.is_empty() {
            return named(&all, &wish.subnets);
        }
        let (_, terrain) = self.elb.terrain(&ticket, since).await?;
        let fallback = match &self.elb.config.subnet {
            Some(id) => BTreeSet::from([id.clone()]),
            None => (backends.wanted().iter().map(|it| it.subnet_id.clone())).collect(),
        };
        let found = discover(&all, &terrain, wish.internal, &fallback);
        if found.is_empty() {
            let (vpc, tag) = (&self.elb.api.vpc, self.elb.api.cluster.key());
            let route = match wish.internal {
                true => "",
                false => ", a route to an internet gateway",
            };
            let message = format!(
                "{vpc} has no subnet for the load balancer. One needs the tag {tag} or no \
                 cluster's tag{route}, and {FREE_ADDRESSES} free addresses; or name some in {}",
                key::SUBNETS
            );
            return Err(Failure::new(ProblemKind::Invalid, "", message));
        }
        Ok(found)
    }

    /// The subnets with these IDs or names, read afresh if what is remembered lacks one.
    pub async fn subnets(
        &self,
        wanted: &[String],
    ) -> Result<Result<Vec<Subnet>, Failure>, CloudError> {
        let ticket = self.shared_ticket();
        let (_, all) = self.elb.subnets(&ticket, self.since()).await?;
        if let Ok(found) = named(&all, wanted) {
            return Ok(Ok(found));
        }
        Ok(named(
            &self.elb.subnets(&ticket, self.began).await?.1,
            wanted,
        ))
    }

    /// The subnets that a load balancer is in.
    pub async fn subnets_of(&self, front: &Front) -> Result<Vec<Subnet>, CloudError> {
        let found = self.subnets(&Vec::from_iter(front.subnets.clone())).await?;
        let lacking = format!("EC2 does not show every subnet of {}", front.name);
        found.map_err(|_| CloudError::bad_reply(lacking))
    }

    /// Warns, and says no, unless the load balancer is as internal or public as is asked.
    pub fn has_the_scheme(&self, wish: &Wish, front: &Front) -> bool {
        if wish.internal != front.internal {
            let is = if front.internal { "internal" } else { "PUBLIC" };
            let why = format!(
                "the load balancer is {is}, and AWS cannot change that. Delete the Service and \
                 make it again"
            );
            self.not_in_effect(key::INTERNAL, why);
        }
        wish.internal == front.internal
    }
}

/// In the order given, by which Elastic IPs are paired with them.
fn named(all: &[Subnet], wanted: &[String]) -> Result<Vec<Subnet>, Failure> {
    let mut found = Vec::<Subnet>::new();
    for text in wanted {
        let matching = Vec::from_iter(all.iter().filter(
            |subnet| match text.starts_with("subnet-") {
                true => subnet.id == *text,
                false => subnet.name.as_ref() == Some(text),
            },
        ));
        let why = match matching[..] {
            [] => "is no subnet of the cluster's VPC",
            [one] if found.iter().any(|it| it.zone == one.zone) => {
                "is in the same zone as an earlier one"
            }
            [one] => {
                found.push(one.clone());
                continue;
            }
            _ => "is the name of several subnets; use an ID",
        };
        return Err(invalid(key::SUBNETS, format!("{} {why}", quote(text))));
    }
    Ok(found)
}

/// One for each zone, in order of zone.
fn discover(
    all: &[Subnet],
    terrain: &Terrain,
    internal: bool,
    fallback: &BTreeSet<String>,
) -> Vec<Subnet> {
    let is_open = |subnet: &&Subnet| subnet.cluster_tagged || !subnet.tagged_for_any_cluster;
    let mut candidates = Vec::from_iter(all.iter().filter(is_open));
    if candidates.is_empty() {
        candidates.extend(all.iter().filter(|subnet| fallback.contains(&subnet.id)));
    }
    candidates.retain(|subnet| {
        let is_public = terrain.public.contains(&subnet.id)
            || (terrain.main_is_public && !terrain.private.contains(&subnet.id));
        (internal || is_public)
            && terrain.zones.contains(&subnet.zone)
            && subnet
                .free_addresses
                .is_none_or(|free| free >= FREE_ADDRESSES)
    });
    candidates.sort_by_key(|it| {
        let has_the_role = if internal {
            it.for_internal
        } else {
            it.for_public
        };
        (Reverse((has_the_role, it.cluster_tagged)), it.id.clone())
    });
    let mut by_zone = BTreeMap::new();
    for subnet in candidates {
        by_zone.entry(&subnet.zone).or_insert(subnet);
    }
    by_zone.into_values().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balancing::model::join;

    /// The first letter of `id` is its zone.
    fn subnet(id: &str, edit: impl FnOnce(&mut Subnet)) -> Subnet {
        let mut subnet = Subnet {
            id: id.into(),
            zone: id[..1].into(),
            ..Subnet::default()
        };
        edit(&mut subnet);
        subnet
    }

    fn chosen(all: &[Subnet], internal: bool) -> String {
        let terrain = Terrain {
            zones: ["a", "b", "c"].map(Into::into).into(),
            private: ["c1".to_owned()].into(),
            main_is_public: true,
            ..Terrain::default()
        };
        let found = discover(all, &terrain, internal, &["b9".to_owned()].into());
        join(found.iter().map(|subnet| &subnet.id))
    }

    #[test]
    fn the_role_comes_before_the_clusters_tag_and_that_before_the_id() {
        let all = [
            subnet("b3", |it| it.cluster_tagged = true),
            subnet("b2", |_| ()),
            subnet("b1", |it| {
                (it.for_public, it.tagged_for_any_cluster) = (true, true)
            }),
            subnet("a3", |it| it.for_public = true),
            subnet("a2", |it| it.cluster_tagged = true),
            subnet("a1", |it| {
                (it.for_public, it.free_addresses) = (true, Some(7))
            }),
            subnet("c1", |_| ()),
            subnet("local", |it| it.for_public = true),
        ];
        assert_eq!(chosen(&all, false), "a3, b3");
        assert_eq!(chosen(&all, true), "a2, b3, c1");
    }

    #[test]
    fn the_fallback_counts_only_when_every_subnet_is_another_clusters() {
        let anothers = |id| subnet(id, |it| it.tagged_for_any_cluster = true);
        assert_eq!(chosen(&[anothers("a1"), anothers("b9")], false), "b9");
        assert_eq!(chosen(&[subnet("a1", |_| ()), anothers("b9")], false), "a1");
    }

    #[test]
    fn a_name_must_be_one_subnets_and_keeps_its_place() {
        let called = |id, name: &str| subnet(id, |it| it.name = Some(name.into()));
        let all = [
            called("a1", "x"),
            called("subnet-1", "y"),
            called("b1", "y"),
        ];
        let find = |wanted: &[&str]| {
            let found = named(
                &all,
                &Vec::from_iter(wanted.iter().map(|it| it.to_string())),
            );
            found.map_or_else(|why| why.to_string(), |it| join(it.iter().map(|it| &it.id)))
        };
        assert_eq!(find(&["x", "subnet-1"]), "a1, subnet-1");
        assert!(find(&["y"]).ends_with("several subnets; use an ID"));
        assert!(find(&["x", "x"]).contains("same zone"));
        assert!(find(&["z"]).contains("\"z\" is no subnet"));
    }
}
