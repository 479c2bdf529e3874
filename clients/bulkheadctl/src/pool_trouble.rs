//! What is wrong with a budget pool, for `status` and `doctor`.

use bulkhead_proto::v1::PoolStatus;

/// Each fault, with its fix.
pub fn all(pool: &PoolStatus) -> Vec<(String, &'static str)> {
    let PoolStatus { name, store, .. } = pool;
    let mut faults = Vec::new();
    if name.is_empty() {
        faults.push((
            "no pool is used yet, because the provider has not learnt the account's ID".to_owned(),
            "on AWS it comes with the first instance that is read; otherwise set --pool-name",
        ));
    } else if !pool.answering {
        let why = Some(pool.error.as_str()).filter(|error| !error.is_empty());
        let why = why.unwrap_or("it has not answered yet");
        faults.push((
            format!("the provider has only its own share, since {store} cannot be used: {why}"),
            "check the store, and the provider's address, password and CA for it",
        ));
    }
    if !pool.excess.is_empty() {
        faults.push((
            pool.excess.clone(),
            "lower --pool-share, or each cluster's --read-share and --write-share",
        ));
    }
    if pool.shares_differ {
        faults.push((
            format!(
                "the clusters of the pool {name} disagree on its share, so the largest may hold"
            ),
            "give them all the same --pool-share",
        ));
    }
    faults
}
