//! An EC2 and ELB simulator that the real SDK reaches over HTTP on loopback.
//!
//! [`Ec2`] is the handle: it launches and changes instances, adds route tables, injects faults
//! and reads the request log. It shows load balancers, and where they would send a packet.
//!
//! The server runs on threads of its own, so a caller may block or
//! pause its clock. A reply shows the state at the moment its request arrived, however late the
//! latency settings make it.
//!
//! ```
//! use bulkhead_ec2_sim::{Ec2, Fault};
//!
//! let ec2 = Ec2::start()?;
//! let instance = ec2.launch_with(|instance| instance.instance_type = "c7g.large".into());
//! ec2.inject(Fault::internal_error().on("DescribeInstances").times(3));
//! ec2.terminate(&instance.id);
//! assert_eq!(ec2.calls("DescribeInstances"), 0);
//! # Ok::<(), std::io::Error>(())
//! ```

mod account;
mod api;
mod balancer;
mod bucket;
mod fault;
mod filter;
mod fleet;
mod handle;
mod iam;
mod imds;
mod instance;
mod lagged;
mod request;
mod route;
mod saved;
mod server;
mod settings;
mod store;
mod traffic;
mod view;
mod vpc;
mod xml;

#[cfg(test)]
mod tests;

pub use balancer::{
    Backend, Classic, ClassicListener, Health, HealthCheck, Listener, Mapping, Nlb, Policy,
    TargetGroup,
};
pub use fault::Fault;
pub use handle::Ec2;
pub use imds::{Imds, Tokens};
pub use instance::{Instance, Interface, State};
pub use request::{Outcome, Request};
pub use route::{Route, RouteTable, RouteView, Target};
pub use server::{Server, flood};
pub use settings::{Paging, Quotas, Settings, Zone};
pub use store::Resource;
pub use traffic::{Forward, Member};
pub use view::View;
pub use vpc::{Rule, SecurityGroup, Subnet};

/// Tags, or attributes.
pub type Tags = std::collections::BTreeMap<String, String>;

/// The region of [`Ec2::start`].
pub const REGION: &str = "us-east-1";
/// The cluster whose tag new instances and route tables carry.
pub const CLUSTER: &str = "lab";
/// The key of that tag.
pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/lab";
/// The VPC of new instances and route tables.
pub const VPC: &str = "vpc-00000000000000001";
/// The destination of every table's local route.
pub const VPC_CIDR: &str = "10.0.0.0/16";
/// The subnet of new instances.
pub const SUBNET: &str = "subnet-00000000000000001";
/// The public subnets of a new account, one in each zone, with the cluster's tag.
pub const SUBNETS: [&str; 3] = [
    SUBNET,
    "subnet-00000000000000002",
    "subnet-00000000000000003",
];
/// The VPC's main route table. It has a route to an internet gateway, and no tags.
pub const MAIN_ROUTE_TABLE: &str = "rtb-00000000000000000";
/// The security group of new instances. It has the cluster's tag, and admits itself.
pub const NODE_GROUP: &str = "sg-00000000000000001";
/// The certificates that exist.
pub const CERTIFICATES: [&str; 2] = [
    "arn:aws:acm:us-east-1:123456789012:certificate/00000000-0000-4000-8000-000000000001",
    "arn:aws:acm:us-east-1:123456789012:certificate/00000000-0000-4000-8000-000000000002",
];
/// The Elastic IPs that exist.
pub const ELASTIC_IPS: [&str; 3] = [
    "eipalloc-00000000000000001",
    "eipalloc-00000000000000002",
    "eipalloc-00000000000000003",
];
/// The account that owns everything.
pub const ACCOUNT: &str = "123456789012";
/// The access key that STS hands out.
pub const ASSUMED_ACCESS_KEY: &str = "ASSUMEDROLEKEY";
/// The access key that the metadata service hands out.
pub const INSTANCE_ACCESS_KEY: &str = "INSTANCEROLEKEY";
/// The access key that the container endpoint hands out.
pub const CONTAINER_ACCESS_KEY: &str = "CONTAINERROLEKEY";
