//! EC2's token buckets, at the sizes that AWS documents.

use std::collections::HashMap;
use std::time::Instant;

pub(crate) const UNFILTERED: &str = "DescribeInstances:unfiltered";
pub(crate) const TERMINATED_INSTANCES: &str = "TerminateInstances:instances";

struct Bucket {
    size: f64,
    refill: f64,
    tokens: f64,
    at: Instant,
}

impl Bucket {
    fn full(size: f64, refill: f64, now: Instant) -> Self {
        Self {
            size,
            refill,
            tokens: size,
            at: now,
        }
    }
}

#[derive(Default)]
pub(crate) struct Buckets(HashMap<String, Bucket>);

impl Buckets {
    pub(crate) fn set(&mut self, name: &str, size: f64, refill: f64) {
        self.0
            .insert(name.into(), Bucket::full(size, refill, Instant::now()));
    }

    pub(crate) fn drain(&mut self, name: &str, now: Instant) {
        self.refilled(name, now).tokens = 0.0;
    }

    pub(crate) fn take(&mut self, name: &str, tokens: f64, now: Instant) -> bool {
        let bucket = self.refilled(name, now);
        let enough = bucket.tokens >= tokens;
        if enough {
            bucket.tokens -= tokens;
        }
        enough
    }

    fn refilled(&mut self, name: &str, now: Instant) -> &mut Bucket {
        let (size, refill) = documented(name);
        let bucket = self
            .0
            .entry(name.into())
            .or_insert_with(|| Bucket::full(size, refill, now));
        let gained = now.saturating_duration_since(bucket.at).as_secs_f64() * bucket.refill;
        bucket.tokens = (bucket.tokens + gained).min(bucket.size);
        bucket.at = bucket.at.max(now);
        bucket
    }
}

/// Size, and tokens regained a second.
fn documented(name: &str) -> (f64, f64) {
    match name {
        UNFILTERED => (50.0, 10.0),
        TERMINATED_INSTANCES => (1000.0, 20.0),
        "DescribeInstanceTopology" => (1.0, 1.0),
        "CreateTags" | "DeleteTags" => (100.0, 10.0),
        "ModifyNetworkInterfaceAttribute" | "TerminateInstances" => (100.0, 5.0),
        read if read.starts_with("Describe") => (100.0, 20.0),
        _ => (50.0, 5.0),
    }
}
