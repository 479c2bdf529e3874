//! Says in plain words why a handshake failed.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Fault, Error};

pub(super) fn refused(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason.into())
}

/// `peer` is "client" or "server".
pub(super) fn explain(error: io::Error, peer: &str) -> io::Error {
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return error;
    };
    match cause {
        Error::NoCertificatesPresented => refused(format!("the {peer} sent no certificate")),
        Error::InvalidCertificate(fault) => {
            refused(format!("the {peer}'s certificate {}", describe(fault)))
        }
        Error::AlertReceived(alert) => match objection(*alert) {
            Some(reason) => refused(format!("the {peer} refused our certificate: {reason}")),
            None => error,
        },
        Error::InvalidMessage(_) => {
            io::Error::new(error.kind(), format!("the {peer} does not speak TLS"))
        }
        _ => error,
    }
}

fn describe(fault: &Fault) -> String {
    match fault {
        // A bad signature is what another CA of the same name looks like.
        Fault::UnknownIssuer | Fault::BadSignature => "is from an unknown CA".into(),
        Fault::Expired | Fault::ExpiredContext { .. } => "has expired".into(),
        Fault::NotValidYet | Fault::NotValidYetContext { .. } => "is not valid yet".into(),
        other => format!("is refused: {other}"),
    }
}

fn objection(alert: Alert) -> Option<&'static str> {
    Some(match alert {
        Alert::UnknownCA | Alert::DecryptError => "it is from an unknown CA",
        Alert::CertificateExpired => "it has expired, or is not valid yet",
        Alert::CertificateRequired => "no certificate was sent",
        Alert::UnsupportedCertificate => "it is not meant for this use",
        Alert::BadCertificate | Alert::CertificateUnknown | Alert::CertificateRevoked => {
            "it is not valid"
        }
        _ => return None,
    })
}
