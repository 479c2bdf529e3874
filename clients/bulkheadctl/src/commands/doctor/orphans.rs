//! Whether any load balancer has lost its Service.

use super::{
    exam::Exam,
    finding::{Finding, Verdict},
    stuck::some_of,
};
use crate::{
    cluster::KubeArgs,
    ownership::{Ownership, Standing},
};

pub const NAME: &str = "load balancers";

pub async fn check(exam: &Exam<'_>, kube: &KubeArgs) -> Vec<Finding> {
    if !exam.has_load_balancers || !kube.is_configured() {
        return Vec::new();
    }
    let found = match kube.connect(exam.time_left() / 2).await {
        Ok(cluster) => Ownership::find(exam.provider, &cluster).await,
        Err(why) => return vec![doubt(format!("{why:#}"))],
    };
    vec![match found {
        Ok(found) => judge(&found),
        Err(error) => Finding::of_failed_call(NAME, &error),
    }]
}

fn doubt(why: String) -> Finding {
    let fix =
        "pass this cluster's --kubeconfig, which must list Services, or --skip load-balancers";
    let detail = format!("orphans cannot be told: {why}");
    Finding::new(NAME, Verdict::Unanswered, detail, fix)
}

fn judge(found: &Ownership) -> Finding {
    let named = |standing| {
        let chosen = found.all.iter().filter(|it| it.standing == standing);
        Vec::from_iter(chosen.map(|it| it.balancer.name.clone()))
    };
    let (orphans, unidentified) = (named(Standing::Orphan), named(Standing::Unidentified));
    if let Some(why) = &found.doubt {
        doubt(why.clone())
    } else if !orphans.is_empty() {
        let detail = format!(
            "{} have no Service, such as {}",
            orphans.len(),
            some_of(&orphans)
        );
        let fix = "see `bulkheadctl load-balancers`. Bulkhead never deletes an orphan, since it \
                   may carry traffic: once it does not, delete it and its security groups";
        Finding::new(NAME, Verdict::Warning, detail, fix)
    } else if !unidentified.is_empty() {
        let detail = format!(
            "{} in the network, such as {}, have no Service here and may be another cluster's",
            unidentified.len(),
            some_of(&unidentified)
        );
        let fix = "let the provider read load balancers' tags";
        Finding::new(NAME, Verdict::Untried, detail, fix)
    } else {
        Finding::ok(NAME, format!("each of {} has its Service", found.all.len()))
    }
}
