//! Who the provider is to OCI: a user with an API key, or the instance that it runs on.

pub(crate) mod key;
mod principal;
mod signer;

use std::sync::Arc;

use bulkhead_provider_core::cloud::{CloudError, Ticket};

pub(crate) use self::{principal::InstancePrincipal, signer::Signer};

pub(crate) enum Auth {
    ApiKey(Arc<Signer>),
    Instance(Box<InstancePrincipal>),
}

impl Auth {
    pub(crate) async fn signer(
        &self,
        http: &reqwest::Client,
        ticket: &Ticket,
    ) -> Result<Arc<Signer>, CloudError> {
        match self {
            Self::ApiKey(signer) => Ok(signer.clone()),
            Self::Instance(principal) => principal.signer(http, ticket).await,
        }
    }

    /// OCI did not accept `signer`.
    pub(crate) fn note_refused(&self, signer: &Arc<Signer>) {
        if let Self::Instance(principal) = self {
            principal.discard(signer);
        }
    }
}
