//! Who is calling, and what they may do.

use std::sync::Arc;

use bulkhead_proto::v1::{self, Access};
use tonic::{Request, Status};

use super::{class::Class, clients::Client};
use crate::caller::{Caller, Priority, Requester};

/// The caller of one request.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(super) client: Arc<Client>,
    /// Its `x-client-id`, cleaned.
    pub(super) client_id: Arc<str>,
}

impl Peer {
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let peer = request.extensions().get::<Self>().cloned();
        peer.ok_or_else(|| Status::internal("the request came through no listener"))
    }

    pub fn access(&self) -> Access {
        self.client.class.access()
    }

    pub fn require_writer(&self) -> Result<(), Status> {
        match self.client.class {
            Class::Socket | Class::Writer => Ok(()),
            Class::Loopback => Err(Status::permission_denied(
                "plain TCP is read-only; write over the Unix socket or mutual TLS",
            )),
            Class::Reader | Class::Stranger => Err(Status::permission_denied(format!(
                "the certificate identity {:?} may only read; the provider's --writer names \
                 those that may write",
                self.client.principal
            ))),
        }
    }

    pub fn caller(&self) -> Caller {
        self.caller_with(v1::Priority::Unspecified)
    }

    pub fn caller_with(&self, asked: v1::Priority) -> Caller {
        let joining = asked == v1::Priority::Joining && self.access() == Access::Writer;
        Caller {
            client: self.client.principal.clone(),
            priority: if joining {
                Priority::Joining
            } else {
                Priority::Normal
            },
        }
    }

    pub fn requester(&self) -> Requester {
        Requester {
            principal: self.client.principal.clone(),
            client_id: self.client_id.clone(),
        }
    }
}
