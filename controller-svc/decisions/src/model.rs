//! The trimmed Node and Service, whose Node it is, and what it claims.

mod answer;
mod claims;
mod class;
mod classify;
mod decode;
mod diff;
mod label_authors;
mod network;
mod node;
mod selector;
mod service;
mod text_map;

pub(crate) use self::class::LONGEST_PROVIDER_ID;
pub use self::{
    answer::{Answer, is_live_member, query_for},
    claims::{Claims, IdentityError, Rival, may_take_over, verify_identity},
    class::{Class, Foreign},
    classify::{Cloud, ForeignFault},
    decode::Versioned,
    diff::{Impact, Part, compare, condition_status, describe, differences},
    label_authors::FIELD_MANAGER,
    network::{Networks, ROUTE_CREATED},
    node::{
        AUTOSCALER_TAINT, Address, Condition, NO_LOAD_BALANCERS_LABEL, Node, TERMINATION_FINALIZER,
        Taint, UNINITIALIZED_TAINT,
    },
    selector::NodeSelector,
    service::{LOAD_BALANCER_FINALIZER, Service, VersionedService},
    text_map::TextMap,
};
