//! Whether the cluster has route tables that the provider can read.

use bulkhead_proto::v1::{Capability, ListRoutesRequest};
use tonic::Code;

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
};

pub const NAME: &str = "route tables";

pub async fn check(exam: &Exam<'_>, at: usize) -> Vec<Finding> {
    let mut capabilities = exam.identity.capabilities();
    if !exam.wants("routes") || !capabilities.any(|it| it == Capability::Ipv4Routes) {
        return Vec::new();
    }
    let scope = exam.scopes[at].name.clone();
    vec![match exam
        .provider
        .list_routes_with(ListRoutesRequest { scope })
        .await
    {
        Ok(response) => {
            let tables = response.tables.iter();
            let sizes =
                tables.map(|table| format!("{} has {} route(s)", table.id, table.routes.len()));
            Finding::ok(NAME, Vec::from_iter(sizes).join(", "))
        }
        Err(error) if error.code() == Code::FailedPrecondition => {
            let fix = format!(
                "let the provider read a table that has {} or is named in the cloud config; \
                 if you do not use routes, pass --skip routes",
                exam.tag_name()
            );
            Finding::new(NAME, Verdict::Warning, error, fix)
        }
        Err(error) => Finding::of_failed_call(NAME, &error),
    }]
}
