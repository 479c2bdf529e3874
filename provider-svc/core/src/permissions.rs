//! Has the cloud try its actions, on a fitting instance and within the caller's time.

use std::time::Duration;

use bulkhead_proto::v1::{Instance, InstanceState, Permission, PermissionCheck};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Provider,
    authority::Permit,
    caller::Caller,
    cloud::writes::is_opted_in,
    inventory::{Packed, ReadOptions},
};

pub(crate) async fn check(
    provider: &Provider,
    caller: Caller,
    within: Option<Duration>,
    load_balancers: bool,
) -> Vec<PermissionCheck> {
    let deadline = within.and_then(|within| Instant::now().checked_add(within));
    let options = ReadOptions {
        max_age: None,
        allow_stale: true,
    };
    let members = provider.inventory.list("", usize::MAX, options);
    let members = timeout(within.map_or(Duration::MAX, |it| it / 4), members).await;
    let members = members.ok().and_then(Result::ok);
    let sample = members.as_ref().and_then(|page| sample(&page.instances));

    // The dry runs are writes to the budget. They end with this call, which holds their future.
    let permit = Permit::until(CancellationToken::new());
    let ticket = provider.budget.ticket(caller).permitted_by(vec![permit]);
    let ticket = ticket.hurried(deadline);
    let of_load_balancers = async {
        match provider.cloud.balancing().filter(|_| load_balancers) {
            Some(balancing) => balancing.check_permissions(&ticket, sample.as_ref()).await,
            None => Vec::new(),
        }
    };
    let usual = provider.cloud.check_permissions(&ticket, sample.as_ref());
    let (mut checks, more) = tokio::join!(usual, of_load_balancers);
    checks.extend(more);
    // Without a listing, what was not tried may only have lacked its instance.
    for check in &mut checks {
        check.unanswered |= members.is_none() && check.permission() == Permission::Unspecified;
    }
    checks
}

/// The running instance that a policy with conditions on tags is the likeliest to cover.
fn sample(members: &[Packed]) -> Option<Instance> {
    (members.iter().map(Packed::unpack))
        .filter(|instance| instance.state() == InstanceState::Running)
        .max_by_key(|instance| (is_opted_in(instance), instance.cluster_tagged))
}
