//! What rests on a listing of each scope: pages of members, and who has an address.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use tokio::time::{Instant, timeout, timeout_at};

use super::{PATIENCE, Scopes};
use crate::{
    error::Error,
    inventory::{Holder, MemberPage, ReadOptions},
};

impl Scopes {
    /// Up to `size` members of the named scopes whose IDs follow `after`. It fails if any of them
    /// does, since a part would pass for the whole.
    pub(crate) async fn list(
        &self,
        names: &[String],
        after: &str,
        size: usize,
        options: ReadOptions,
    ) -> Result<MemberPage, Error> {
        let pages = self.named(names)?.into_iter().map(|at| async move {
            let scope = &self.all[at];
            let page = scope.provider.inventory.list(after, size, options).await;
            page.map_err(|error| scope.blame(error))
        });
        let pages = try_join_all(pages).await?.into_iter();
        let joined = pages.reduce(|one, other| join(one, other, size));
        joined.ok_or_else(|| Error::internal("no scope was listed"))
    }

    /// For each address, the members that have it. A scope that fails or is slow is left out
    /// if the others have a holder for each.
    pub(crate) async fn holders(
        &self,
        addresses: &[IpAddr],
        options: ReadOptions,
    ) -> Result<Vec<Vec<Holder>>, Error> {
        let mut reads = FuturesUnordered::new();
        for (at, scope) in self.all.iter().enumerate() {
            reads.push(async move {
                let holders = scope.provider.inventory.holders(addresses, options).await;
                (at, holders.map_err(|error| scope.blame(error)))
            });
        }
        let (mut all, mut failure) = (vec![Vec::new(); addresses.len()], None);
        let impatient_at = Instant::now() + PATIENCE;
        let mut awaited = Vec::from_iter(0..self.all.len());
        loop {
            let lacks_any = all.iter().any(Vec::is_empty);
            let next = match lacks_any {
                true => reads.next().await,
                false if awaited.iter().all(|at| self.is_down(*at)) => {
                    timeout(Duration::ZERO, reads.next()).await.ok().flatten()
                }
                false => timeout_at(impatient_at, reads.next()).await.ok().flatten(),
            };
            let Some((at, reply)) = next else {
                return failure.filter(|_| lacks_any).map_or(Ok(all), Err);
            };
            awaited.retain(|other| *other != at);
            match reply {
                Ok(more) => (all.iter_mut().zip(more)).for_each(|(all, it)| all.extend(it)),
                Err(error) => failure = Some(error),
            }
        }
    }
}

/// Each holds its scope's first `size`, so the first `size` of both are among them.
fn join(one: MemberPage, other: MemberPage, size: usize) -> MemberPage {
    let both = other.instances.into_iter().chain(one.instances);
    let by_id = BTreeMap::from_iter(both.map(|packed| (packed.unpack().id, packed)));
    MemberPage {
        more: one.more || other.more || by_id.len() > size,
        instances: by_id.into_values().take(size).collect(),
        listed_at: one.listed_at.min(other.listed_at),
        stale: one.stale || other.stale,
    }
}
