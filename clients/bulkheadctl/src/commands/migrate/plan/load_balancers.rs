//! Who serves the load balancers afterwards.

use super::{Plan, literal};
use crate::commands::migrate::{survey::Survey, upstream::Cloud};

pub fn carry(survey: &Survey, keep_upstream: bool, plan: &mut Plan) {
    let takes_over =
        survey.served.is_some() && survey.upstream.cloud == Cloud::Aws && !keep_upstream;
    if takes_over {
        plan.set("controllers.service", true);
        plan.duties.push("service");
    }
    match (survey.arguments.value("cluster-name"), takes_over) {
        (Some(name), true) => plan.set("clusterName", literal(name)),
        (Some(_), false) => plan.leave("--cluster-name", "it bears only on load balancers"),
        (None, _) => {}
    }
}
