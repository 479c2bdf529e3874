//! An instance at rest. Encoded, it takes a fifth of the memory.

use std::sync::Arc;

use bulkhead_proto::v1::Instance;
use prost::Message;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packed(Arc<[u8]>);

impl Packed {
    pub fn of(instance: &Instance) -> Self {
        Self(instance.encode_to_vec().into())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn unpack(&self) -> Instance {
        Instance::decode(&*self.0).expect("only what was encoded here is decoded")
    }
}
