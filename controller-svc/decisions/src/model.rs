//! The trimmed Node, whose Node it is, and what it claims.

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
mod text_map;

pub use self::{
    answer::{Answer, is_live_member, query_for},
    claims::{Claims, IdentityError, Rival, may_take_over, verify_identity},
    class::{Class, Foreign},
    classify::{Cloud, ForeignFault},
    decode::Versioned,
    diff::{Impact, Part, compare, condition_status, describe, differences},
    label_authors::FIELD_MANAGER,
    network::{Networks, ROUTE_CREATED},
    node::{Address, Condition, Node, TERMINATION_FINALIZER, Taint, UNINITIALIZED_TAINT},
    selector::NodeSelector,
    text_map::TextMap,
};
