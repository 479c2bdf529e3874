//! One OCI tenancy over HTTP, with its token and metadata services. It checks signatures, pages,
//! throttles and hides resources, and Oracle's own Python SDK works against it.

mod api;
mod auth;
mod gateway;
mod handle;
mod request;
mod resources;
mod tenancy;

pub use api::Refusal;
pub use gateway::Gateway;
pub use handle::Oci;
pub use request::Request;
pub use resources::{Instance, RouteTable, Vnic};
pub use tenancy::Tenancy;

pub const REGION: &str = "us-phoenix-1";
pub const TENANCY: &str = "ocid1.tenancy.oc1..lab";
pub const USER: &str = "ocid1.user.oc1..provider";
/// The ID and secret of the application that may exchange tokens in the identity domain.
pub const OAUTH_CLIENT: (&str, &str) = ("provider", "swordfish");
/// The service account token that the identity domain trusts.
pub const SERVICE_ACCOUNT_TOKEN: &str = "header.claims.signature";
/// The compartment of new instances.
pub const COMPARTMENT: &str = "ocid1.compartment.oc1..cluster";
/// The VCN of [`SUBNET`] and [`ROUTE_TABLE`].
pub const VCN: &str = "ocid1.vcn.oc1.phx.cluster";
/// The range of every VCN.
pub const VCN_CIDR: &str = "10.0.0.0/16";
/// The subnet of new instances.
pub const SUBNET: &str = "ocid1.subnet.oc1.phx.cluster";
/// A subnet of another VCN.
pub const OTHER_SUBNET: &str = "ocid1.subnet.oc1.phx.other";
/// The one route table, which starts with a default route.
pub const ROUTE_TABLE: &str = "ocid1.routetable.oc1.phx.cluster";
/// The free-form tag that new instances carry.
pub const CLUSTER_TAG: &str = "kubernetes_io/cluster/lab";
