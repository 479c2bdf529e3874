//! Why a request to the API server failed.

use std::{error::Error, io, time::Duration};

use bytes::Bytes;
use http::{StatusCode, header, response::Parts};
use serde::Deserialize;
use tower::BoxError;

use super::Encoded;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Certificate(String),
    #[error("the API server answered {code}: {message}")]
    Refused {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
}

#[derive(prost::Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(uint32, tag = "6")]
    code: u32,
}

impl ApiError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status.as_u16())
    }

    /// An answer that stops short, or makes no sense.
    pub fn broken(cause: impl ToString) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub(super) fn of_response(head: &Parts, body: Bytes) -> Self {
        let retry_after = head.headers.get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        let status = Encoded::within(body).and_then(|status| status.decode::<Status>());
        let reason = head.status.canonical_reason().unwrap_or_default();
        Self::Refused {
            code: head.status.as_u16(),
            message: status.map_or_else(|_| reason.to_owned(), |status| status.message),
            retry_after: retry_after.map(Duration::from_secs),
        }
    }

    /// The error with which a watch ends.
    pub fn of_event(status: &Encoded) -> Self {
        let refused = |status: Status| Self::Refused {
            code: status.code.try_into().unwrap_or_default(),
            message: status.message,
            retry_after: None,
        };
        status.decode().map_or_else(Self::broken, refused)
    }
}

impl From<BoxError> for ApiError {
    fn from(error: BoxError) -> Self {
        let mut cause: &(dyn Error + 'static) = &*error;
        loop {
            // `io::Error::source` skips the error that it wraps.
            let wrapped = cause.downcast_ref().and_then(io::Error::get_ref);
            match wrapped.map(|inner| inner as _).or(cause.source()) {
                Some(deeper) => cause = deeper,
                None => break,
            }
        }
        // Other alerts, such as an internal error, come from servers that are still starting.
        use rustls::{AlertDescription as Alert, Error as Tls};
        match cause.downcast_ref() {
            Some(
                Tls::InvalidCertificate(_)
                | Tls::AlertReceived(
                    Alert::BadCertificate
                    | Alert::CertificateExpired
                    | Alert::CertificateRequired
                    | Alert::UnknownCA,
                ),
            ) => Self::Certificate(cause.to_string()),
            _ => Self::Unreachable(cause.to_string()),
        }
    }
}
