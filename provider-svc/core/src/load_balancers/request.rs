//! What makes a request, or one spec of it, unfit to be worked on.

use std::{collections::HashSet, time::Duration};

use bulkhead_proto::v1::{LoadBalancerProblem, LoadBalancerSpec, SyncLoadBalancersRequest};

use crate::{
    cloud::balancing::{ProblemKind, problem},
    error::Error,
    limits::{check_batch, check_text},
};

const MAX_LIST: usize = 30_000;
const MAX_UID: usize = 64;

/// Gives its `max_age`.
pub(super) fn check_sync(request: &SyncLoadBalancersRequest) -> Result<Option<Duration>, Error> {
    check_batch(request.specs.len())?;
    check_list("nodes", request.nodes.len())?;
    if request.nodes.is_empty() != request.no_nodes {
        return Err(Error::invalid_argument(
            "nodes must hold every Node of the cluster, and no_nodes be set only if there is none",
        ));
    }
    let mut uids = HashSet::new();
    if let Some(spec) = request.specs.iter().find(|spec| !uids.insert(&spec.uid)) {
        check_text("uid", &spec.uid)?;
        let message = format!("specs has the uid {:?} twice", spec.uid);
        return Err(Error::invalid_argument(message));
    }
    let max_age = request.max_age.map(Duration::try_from).transpose();
    max_age.map_err(|_| Error::invalid_argument("max_age is negative"))
}

pub(super) fn check_list(field: &str, len: usize) -> Result<(), Error> {
    if len > MAX_LIST {
        let message = format!("{field} has {len} items; the limit is {MAX_LIST}");
        return Err(Error::invalid_argument(message));
    }
    Ok(())
}

/// Resources are named after these fields, so a bad one could name somebody else's.
pub(super) fn check_identity(spec: &LoadBalancerSpec) -> Result<(), Error> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    if !(1..=MAX_UID).contains(&spec.uid.len()) || !spec.uid.bytes().all(is_plain) {
        let message = format!("uid must be 1 to {MAX_UID} letters, digits and dashes");
        return Err(Error::invalid_argument(message));
    }
    check_text("namespace", &spec.namespace)?;
    check_text("name", &spec.name)?;
    check_text("cluster_name", &spec.cluster_name)
}

pub(super) fn invalid(error: &Error) -> LoadBalancerProblem {
    problem(ProblemKind::Invalid, "", error.message())
}
