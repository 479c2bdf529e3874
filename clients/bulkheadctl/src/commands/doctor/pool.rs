//! Whether the budget pool can be used, and its shares add up.

use bulkhead_proto::v1::PoolStatus;

use super::finding::{Finding, Verdict};
use crate::pool_trouble;

const NAME: &str = "pool";

/// Nothing without a pool. No fault of one stops a Node from joining.
pub fn judge(pools: &[PoolStatus]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for pool in pools {
        let faults = pool_trouble::all(pool);
        if faults.is_empty() {
            let (name, store, clusters) = (&pool.name, &pool.store, pool.clusters);
            let detail = format!("{store} keeps {name}; clusters that share it: {clusters}");
            findings.push(Finding::ok(NAME, detail).of_scope(&pool.scope));
        }
        let warning =
            |(detail, fix)| Finding::new(NAME, Verdict::Warning, detail, fix).of_scope(&pool.scope);
        findings.extend(faults.into_iter().map(warning));
    }
    findings
}
