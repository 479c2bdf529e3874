//! Whether the provider can be reached.

use bulkhead_client::Error;

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
};
use crate::failure::Exit;

const NAME: &str = "connection";

pub fn made(exam: &Exam) -> Finding {
    let (identity, endpoint) = (&exam.identity, exam.provider.endpoint());
    let (version, cloud, region) = (&identity.version, &identity.cloud, &identity.region);
    let further = identity.scopes.iter().skip(1);
    let further =
        String::from_iter(further.map(|it| format!(", {} (scope {})", it.region, it.name)));
    let detail = format!("provider {version} for {cloud} in {region}{further}, at {endpoint}");
    Finding::ok(NAME, detail)
}

pub fn failed(error: &Error) -> Finding {
    let fix = match error {
        Error::Certificate(_) => "use a current certificate from the provider's CA, and that CA",
        Error::Provider(_) => {
            "name this certificate's identity in the provider's --reader or --writer"
        }
        _ => "start the provider, or give its address with --provider-endpoint",
    };
    Finding::new(NAME, Verdict::Failure(Exit::of(error)), error, fix)
}
