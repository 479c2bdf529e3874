//! Workload identity: an identity domain trades the pod's service account token for one of OCI's.

use std::sync::Arc;

use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};
use reqwest::{Client, header::CONTENT_TYPE};
use url::form_urlencoded::Serializer;

use super::{
    InstancePrincipal, Signer,
    session::{NO_TOKEN, Session, Sessions},
};
use crate::actions::CREATE_TOKEN;

/// What to ask of the identity domain.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) url: String,
    pub(crate) token_path: String,
    /// The form's fields that never change.
    pub(crate) fields: Vec<(&'static str, String)>,
    /// An application's ID and secret. Without them, the instance signs.
    pub(crate) client: Option<(String, String)>,
}

pub(crate) struct Workload {
    exchange: Exchange,
    pub(super) instance: Option<InstancePrincipal>,
    pub(super) sessions: Sessions,
}

impl Workload {
    pub(crate) fn new(exchange: Exchange, instance: Option<InstancePrincipal>) -> Self {
        Self {
            exchange,
            instance,
            sessions: Sessions::default(),
        }
    }

    pub(super) async fn signer(
        &self,
        http: &Client,
        ticket: &Ticket,
    ) -> Result<Arc<Signer>, CloudError> {
        let renew = async {
            let Some(instance) = &self.instance else {
                return (ticket.send(CREATE_TOKEN, || self.new_session(http, None))).await;
            };
            let signer = instance.signer(http, ticket).await?;
            let attempt = || self.new_session(http, Some(&signer));
            let renewed = ticket.send(CREATE_TOKEN, attempt).await;
            if (renewed.as_ref()).is_err_and(|error| error.kind == ErrorKind::Denied) {
                instance.sessions.discard(&signer);
            }
            renewed
        };
        self.sessions.signer(renew).await
    }

    async fn new_session(
        &self,
        http: &Client,
        signer: Option<&Signer>,
    ) -> Result<Session, CloudError> {
        let Exchange {
            url,
            token_path,
            fields,
            client,
        } = &self.exchange;
        let failed = |why: String| CloudError::new(ErrorKind::Denied, NO_TOKEN, why);
        // The kubelet rotates it, so it is read each time.
        let token = tokio::fs::read_to_string(token_path).await.map_err(|error| {
            failed(format!(
                "cannot read the service account token at {token_path}: {error}. Mount one, and \
                 name it in OCI_WORKLOAD_IDENTITY_TOKEN_PATH"
            ))
        })?;
        let request = |public_key: String| {
            let form = Serializer::new(String::new())
                .extend_pairs(fields)
                .append_pair("subject_token", token.trim())
                .append_pair("public_key", &public_key)
                .finish();
            let mut request = http.post(url).body(form);
            request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            if let Some((id, secret)) = client {
                request = request.basic_auth(id, Some(secret));
            }
            let mut request = (request.build()).map_err(|error| failed(error.to_string()))?;
            signer.map_or(Ok(()), |signer| signer.sign(&mut request))?;
            Ok(request)
        };
        Session::open(http, request).await
    }
}
