//! Who the provider is to OCI: a user with an API key, the instance that it runs on, or its pod.

pub(crate) mod key;
mod principal;
mod session;
mod signer;
mod workload;

use std::sync::Arc;

use bulkhead_provider_core::cloud::{CloudError, Ticket};

pub(crate) use self::{
    principal::InstancePrincipal,
    signer::Signer,
    workload::{Exchange, Workload},
};

pub(crate) enum Auth {
    ApiKey(Arc<Signer>),
    Instance(Box<InstancePrincipal>),
    Workload(Box<Workload>),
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
            Self::Workload(workload) => workload.signer(http, ticket).await,
        }
    }

    /// An instance's certificate names it, once read. An application's secret does not.
    pub(crate) fn tenancy(&self) -> Option<String> {
        let instance = match self {
            Self::ApiKey(signer) => return signer.tenancy(),
            Self::Instance(principal) => principal,
            Self::Workload(workload) => workload.instance.as_ref()?,
        };
        instance.tenancy.get().cloned()
    }

    pub(crate) fn uses_tokens(&self) -> bool {
        !matches!(self, Self::ApiKey(_))
    }

    /// OCI did not accept `signer`.
    pub(crate) fn note_refused(&self, signer: &Arc<Signer>) {
        match self {
            Self::ApiKey(_) => {}
            Self::Instance(principal) => principal.sessions.discard(signer),
            Self::Workload(workload) => workload.sessions.discard(signer),
        }
    }
}
