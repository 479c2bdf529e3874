//! Whether the provider sees the cluster's instances, and they carry its tag.

use bulkhead_proto::v1::Instance;
use tonic::Code;

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
};
use crate::failure::Exit;

pub const NAME: &str = "cluster tag";

pub async fn check(exam: &Exam<'_>, at: usize) -> Vec<Finding> {
    vec![match exam.members(at).await {
        Ok(members) => judge(members, exam, at),
        Err(error) if error.code() == Code::FailedPrecondition => {
            let fix = "give the provider credentials that may list instances";
            Finding::new(NAME, Verdict::Failure(Exit::Failed), error, fix)
        }
        Err(error) => Finding::of_failed_call(NAME, error),
    }]
}

fn judge(members: &[Instance], exam: &Exam, at: usize) -> Finding {
    let scope = &exam.scopes[at];
    let live = Vec::from_iter(members.iter().filter(|instance| !instance.is_terminated()));
    let count = |test: &dyn Fn(&Instance) -> bool| live.iter().filter(|it| test(it)).count();
    let tagged = count(&|instance| instance.cluster_tagged);
    let (tag, network) = (exam.tag_name(), &scope.network_id);
    let (verdict, detail, fix) = if live.is_empty() && at > 0 {
        (
            Verdict::Warning,
            format!(
                "no live instance of the cluster is visible, so no Node of {} is deleted for \
                 being absent",
                scope.region
            ),
            format!("tag its instances with {tag}, or correct or remove its --scope"),
        )
    } else if live.is_empty() {
        (
            Verdict::Failure(Exit::Failed),
            format!(
                "no live instance of the cluster is visible in {}",
                scope.region
            ),
            format!("tag the instances with {tag}, or correct the account, region or --cluster-id"),
        )
    } else if !network.is_empty() && count(&|instance| instance.network_id == *network) == 0 {
        (
            Verdict::Failure(Exit::Failed),
            format!("no instance of the cluster is in the network {network}"),
            match at {
                0 => "correct --vpc-id, or the network in the cloud config".into(),
                _ => "correct vpc-id in its --scope".into(),
            },
        )
    } else if tagged < live.len() {
        (
            Verdict::Warning,
            format!(
                "only {tagged} of {} instances carry the cluster's tag",
                live.len()
            ),
            format!("to label, tag or terminate the others, set --cluster-id and give them {tag}"),
        )
    } else {
        (
            Verdict::Ok,
            format!("{tagged} instance(s) carry {tag}"),
            String::new(),
        )
    };
    Finding::new(NAME, verdict, detail, fix)
}
