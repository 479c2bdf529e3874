//! Sorts the SDK's errors into the core's kinds, and keeps secrets out of their text.

use std::{error::Error, iter::successors};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind};

const THROTTLED: &[&str] = &[
    "BandwidthLimitExceeded",
    "DependencyThrottle",
    "EC2ThrottledException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];
const DENIED: &[&str] = &[
    "AccessDenied",
    "AccessDeniedException",
    "AuthFailure",
    "Blocked",
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "MissingAuthenticationToken",
    "OptInRequired",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnauthorizedOperation",
];
/// What follows these may be secret: a request as it was signed, with its session token; a
/// policy's details; the output of a `credential_process`.
const SECRETS_FOLLOW: &[&str] = &[
    "\n",
    "The Canonical String",
    "Encoded authorization failure message",
    "Stderr:",
];
/// Long enough for an error that names every instance of a request.
const MAX_MESSAGE_LENGTH: usize = 8192;

pub(crate) fn cloud_error<E>(error: SdkError<E, HttpResponse>) -> CloudError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    if let SdkError::ServiceError(refusal) = &error {
        let status = refusal.raw().status().as_u16();
        let code = error.code().map_or(format!("Http{status}"), str::to_owned);
        let message = error.message().unwrap_or("the reply gave no reason");
        return CloudError::new(kind_of(status, &code), code, public_part(message));
    }
    if let Some(cause) = causes(&error).find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        let kind = match cause {
            CredentialsError::ProviderTimedOut(_) => ErrorKind::Unavailable,
            _ => ErrorKind::Denied,
        };
        return CloudError::new(kind, "NoCredentials", explain(cause));
    }
    if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<CloudError>()) {
        return ours.clone();
    }
    let (kind, code) = match &error {
        SdkError::ConstructionFailure(_) => (ErrorKind::Rejected, "BadRequest"),
        SdkError::TimeoutError(_) => (ErrorKind::Unavailable, "Timeout"),
        SdkError::DispatchFailure(_) => (ErrorKind::Unavailable, "Unreachable"),
        _ => return CloudError::bad_reply(explain(&error)),
    };
    CloudError::new(kind, code, explain(&error))
}

/// An error and its causes on one line. The SDK's own formatter would add whole replies.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<_> = causes(error)
        .map(|cause| public_part(&cause.to_string()))
        .collect();
    parts.dedup();
    parts.join(": ")
}

pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

fn kind_of(status: u16, code: &str) -> ErrorKind {
    if status == 429 || THROTTLED.contains(&code) {
        ErrorKind::Throttled
    } else if matches!(status, 401 | 403) || DENIED.contains(&code) {
        ErrorKind::Denied
    } else if (400..500).contains(&status) && status != 408 && !code.starts_with("RequestTimeout") {
        ErrorKind::Rejected
    } else {
        ErrorKind::Unavailable
    }
}

fn public_part(message: &str) -> String {
    let cuts = SECRETS_FOLLOW.iter().filter_map(|mark| message.find(mark));
    let public = message[..cuts.min().unwrap_or(message.len())].trim();
    let printable = public.chars().filter(|c| !c.is_control());
    printable.take(MAX_MESSAGE_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_outranks_the_status() {
        for (status, code, kind) in [
            (503, "RequestLimitExceeded", ErrorKind::Throttled),
            (400, "Throttling", ErrorKind::Throttled),
            (429, "Http429", ErrorKind::Throttled),
            (400, "RouteLimitExceeded", ErrorKind::Rejected),
            (400, "InvalidInstanceID.NotFound", ErrorKind::Rejected),
            (412, "DryRunOperation", ErrorKind::Rejected),
            (400, "RequestExpired", ErrorKind::Denied),
            (403, "Http403", ErrorKind::Denied),
            (400, "RequestTimeout", ErrorKind::Unavailable),
            (500, "InternalError", ErrorKind::Unavailable),
            (200, "Http200", ErrorKind::Unavailable),
        ] {
            assert_eq!(kind_of(status, code), kind, "{status} {code}");
        }
    }

    #[test]
    fn a_message_ends_where_secrets_may_begin() {
        for message in [
            "Refused.\n\nx-amz-security-token:SECRET",
            "Refused. The Canonical String should have been SECRET",
            "Refused. Encoded authorization failure message: SECRET",
            "Refused. Stderr: SECRET",
        ] {
            assert_eq!(public_part(message), "Refused.");
        }
    }
}
