//! Load balancers at the provider's gRPC, with no cluster.

mod backends;
mod by_hand;
mod caller;
mod creation;
mod deletion;
mod drift;
mod edits;
mod moto;
mod policy;
mod rig;
mod rules;
mod spec;

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI32, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use bulkhead_lab::{
    Launch, PATIENCE,
    ec2::{
        CERTIFICATES, CLUSTER_TAG, Classic, Ec2, Fault, Instance, NODE_GROUP, Nlb, Quotas, Rule,
        SUBNETS, SecurityGroup, Subnet, TargetGroup,
    },
};
use bulkhead_proto::v1::{
    BackendRole, DeleteLoadBalancerRequest, DeleteLoadBalancerResponse, LoadBalancerNode,
    LoadBalancerProblem, LoadBalancerProblemKind as Kind, LoadBalancerSpec,
    LoadBalancerState as State, ServicePort, SyncLoadBalancersRequest,
    SyncLoadBalancersResponse as Synced,
};
use tokio::time::sleep;

use self::{
    caller::Caller,
    rig::Rig,
    spec::{Spec, classic, elaborate, nlb},
};
use super::{CLIENT, cloud_writes};
use crate::ask::Asker;

const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";
const MANAGED: &str = "NLBSecurityGroupMode = Managed";
const SHARED: &str = "ClusterServiceLoadBalancerHealthProbeMode = Shared";
/// It holds `CLIENT`.
const NEAR: &str = "203.0.113.0/24";
const POLL: Duration = Duration::from_millis(100);

fn node(id: &str) -> LoadBalancerNode {
    LoadBalancerNode {
        name: id.to_owned(),
        provider_id: format!("aws:///us-east-1a/{id}"),
        role: BackendRole::Serving.into(),
        ready: true,
        ..LoadBalancerNode::default()
    }
}

/// The fields that some problems name, without the annotations' prefix.
fn fields(problems: &[LoadBalancerProblem]) -> Vec<&str> {
    let fields = problems
        .iter()
        .map(|it| it.field.trim_start_matches(PREFIX));
    BTreeSet::from_iter(fields).into_iter().collect()
}
