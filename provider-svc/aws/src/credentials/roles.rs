//! The requests to STS that the SDK's own providers cannot make.

use std::{path::Path, time::SystemTime};

use aws_credential_types::{
    Credentials, StaticStabilityEligible,
    provider::{self, ProvideCredentials, error::CredentialsError},
};

use crate::{
    config::{Role, WebIdentity},
    error::cloud_error,
};

const SESSION_NAME: &str = "bulkhead-provider";

/// Assumes `RoleARN`. The SDK's own provider cannot send the headers that name the source.
#[derive(Debug)]
pub(super) struct Assume {
    pub(super) sts: aws_sdk_sts::Client,
    pub(super) role: Role,
}

impl ProvideCredentials for Assume {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let role = self.role.clone();
        let request = (self.sts.assume_role().role_arn(&role.arn))
            .role_session_name(SESSION_NAME)
            .customize()
            .mutate_request(move |request| {
                let headers = request.headers_mut();
                headers.insert("x-amz-source-account", role.account.clone());
                if let Some(source) = &role.source_arn {
                    headers.insert("x-amz-source-arn", source.clone());
                }
            });
        provider::future::ProvideCredentials::new(async {
            let reply = request.send().await.map_err(cloud_error);
            granted(&self.role.arn, reply.map(|reply| reply.credentials))
        })
    }
}

/// Trades a projected service-account token for a role, at an STS of our choosing.
#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) sts: aws_sdk_sts::Client,
    pub(super) identity: WebIdentity,
}

impl ProvideCredentials for Exchange {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(async {
            let WebIdentity { role, token_file } = &self.identity;
            let request = (self.sts.assume_role_with_web_identity().role_arn(role))
                .role_session_name(SESSION_NAME)
                .web_identity_token(read_token(token_file).await?);
            let reply = request.send().await.map_err(cloud_error);
            granted(role, reply.map(|reply| reply.credentials))
        })
    }
}

async fn read_token(path: &Path) -> Result<String, CredentialsError> {
    let token = tokio::fs::read_to_string(path).await.map_err(|error| {
        CredentialsError::provider_error(format!("cannot read {}: {error}", path.display()))
    })?;
    Ok(token.trim().to_owned())
}

fn granted(
    role: &str,
    reply: Result<Option<aws_sdk_sts::types::Credentials>, impl ToString>,
) -> provider::Result {
    let failed =
        |why: &str| CredentialsError::provider_error(format!("cannot assume {role}: {why}"));
    let keys = reply
        .map_err(|error| failed(&error.to_string()))?
        .ok_or_else(|| failed("STS gave no credentials"))?;
    let mut credentials = Credentials::new(
        keys.access_key_id,
        keys.secret_access_key,
        Some(keys.session_token),
        SystemTime::try_from(keys.expiration).ok(),
        "Sts",
    );
    // As for the SDK's own roles: renewed minutes ahead, not seconds, and kept while STS fails.
    credentials.set_property(StaticStabilityEligible::default());
    Ok(credentials)
}
