//! Upstream's variables and the files that they name: credentials, endpoints, proxies and CAs.

use serde_json::{Value, json};

use super::{Moved, NEW_SECRET, Place, Plan, literal};
use crate::{
    commands::migrate::{
        environment::Variable,
        mounts::{Mounted, beneath},
        survey::Survey,
        text,
        upstream::Cloud,
    },
    output::items,
};

const ROLE: &str = "AWS_ROLE_ARN";
const TOKEN: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
const OCI_TOKEN: &str = "OCI_WORKLOAD_IDENTITY_TOKEN_PATH";
/// Other parts of the plan read these.
const READ_ELSEWHERE: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
/// What the AWS SDK finds in `.aws` of a home folder, which is another for Bulkhead's user.
const IN_HOME: [(&str, &str); 2] = [
    ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
    ("AWS_CONFIG_FILE", "config"),
];
/// What the provider reads; one that ends in `_` is a prefix. Another may be a secret of any name.
const READ_ON_AWS: [&str; 15] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ROLE_",
    TOKEN,
    "AWS_CONTAINER_",
    "AWS_EC2_METADATA_",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_USE_",
    "AWS_CA_BUNDLE",
];
const READ_ON_OCI: [&str; 6] = [
    "OCI_WORKLOAD_IDENTITY_",
    "OCI_METADATA_BASE_URL",
    "OCI_DEFAULT_REALM",
    "OCI_DEFAULT_CERTS_PATH",
    "OCI_SDK_AUTH_CLIENT_REGION_URL",
    "CLUSTER_IP_FAMILY",
];

pub fn carry(survey: &Survey, plan: &mut Plan) {
    let has_role = survey.upstream.cloud == Cloud::Aws && web_identity(survey, plan);
    for (name, variable) in &survey.environment.0 {
        let name = name.as_str();
        if READ_ELSEWHERE.contains(&name) || (has_role && [ROLE, TOKEN].contains(&name)) {
            continue;
        }
        match why_left(name, survey.upstream.cloud) {
            Some(why) => plan.leave(format!("The variable {name}"), why),
            None => carry_one(survey, name, variable, plan),
        }
    }
    for mount in items(&survey.upstream.container, "volumeMounts") {
        carry_implicit(
            survey,
            text(&mount["mountPath"]).trim_end_matches('/'),
            plan,
        );
    }
    if survey.oci_config["useWorkloadIdentity"] == true {
        workload_identity(survey, plan);
    }
    let annotations = &survey.upstream.object["spec"]["template"]["metadata"]["annotations"];
    if annotations["iam.amazonaws.com/role"].is_string() {
        plan.leave(
            "The annotation iam.amazonaws.com/role",
            "on the host's network the provider gets the instance's role; see cloud.aws.roleArn",
        );
    }
}

/// A role that is assumed with the Pod's token, by variables or through the pod identity webhook.
fn web_identity(survey: &Survey, plan: &mut Plan) -> bool {
    let (upstream, environment) = (&survey.upstream, &survey.environment);
    let by_variables = || {
        let token = Mounted::locate(&upstream.pod, &upstream.container, environment.text(TOKEN)?)?;
        Some((environment.text(ROLE)?, token.token_audience()?))
    };
    let by_webhook = || {
        let annotation = |key: &str| survey.account["metadata"]["annotations"][key].as_str();
        let audience = annotation("eks.amazonaws.com/audience").unwrap_or("sts.amazonaws.com");
        Some((annotation("eks.amazonaws.com/role-arn")?, audience))
    };
    let found = match environment.0.contains_key(ROLE) {
        true => by_variables(),
        false => by_webhook(),
    };
    if let Some((role, audience)) = found {
        plan.set("cloud.aws.roleArn", role);
        plan.set("cloud.aws.tokenAudience", audience);
        plan.trust = Some(format!("assume the role {role}, in its trust policy"));
    } else if environment.0.contains_key(ROLE) {
        plan.trust = Some(format!(
            "assume the role that {ROLE} names, in its trust policy"
        ));
    }
    found.is_some()
}

/// Oracle's controller trades its Pod's token for OCI's, and the chart gives the provider none.
fn workload_identity(survey: &Survey, plan: &mut Plan) {
    plan.trust =
        Some("trade its token, in the identity domain's trust and in OCI's policies".into());
    let (upstream, folder) = (&survey.upstream, "/etc/bulkhead/token");
    let path = survey.environment.text(OCI_TOKEN);
    if path.is_some_and(|path| Mounted::locate(&upstream.pod, &upstream.container, path).is_some())
    {
        return;
    }
    let sources = json!([{ "serviceAccountToken": { "path": "token" } }]);
    plan.add(
        "provider.extraVolumes",
        json!({ "name": "token", "projected": { "sources": sources } }),
    );
    plan.add(
        "provider.extraVolumeMounts",
        json!({ "name": "token", "mountPath": folder, "readOnly": true }),
    );
    if let Some(variables) = plan.at("provider.env").as_array_mut() {
        variables.retain(|variable| variable["name"] != OCI_TOKEN);
    }
    plan.add(
        "provider.env",
        json!({ "name": OCI_TOKEN, "value": format!("{folder}/token") }),
    );
}

fn why_left(name: &str, cloud: Cloud) -> Option<&'static str> {
    let upper = name.to_uppercase();
    let is_named = |it: &&str| name == *it || (it.ends_with('_') && name.starts_with(it));
    match (cloud, upper.as_str()) {
        (_, "HTTPS_PROXY" | "HTTP_PROXY" | "NO_PROXY" | "SSL_CERT_FILE" | "SSL_CERT_DIR") => None,
        (Cloud::Aws, "AWS_REGION" | "AWS_DEFAULT_REGION") => {
            Some("upstream does not take its region from it, and Bulkhead would; see cloud.region")
        }
        (Cloud::Aws, "AWS_MAX_ATTEMPTS" | "AWS_RETRY_MODE") => {
            Some("Bulkhead's budget does the retrying")
        }
        (Cloud::Aws, "AWS_ACCESS_KEY" | "AWS_SECRET_KEY") => Some(
            "Bulkhead reads only AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; see provider.env",
        ),
        (Cloud::Aws, _) if READ_ON_AWS.iter().any(is_named) => None,
        (Cloud::Oci, _) if READ_ON_OCI.iter().any(is_named) => None,
        _ => Some("Bulkhead does not read it"),
    }
}

fn carry_one(survey: &Survey, name: &str, variable: &Variable, plan: &mut Plan) {
    let Some(value) = &variable.text else {
        return plan.add("provider.env", variable.entry.clone());
    };
    if !is_secret(name, value) {
        if value.contains("$(") {
            return plan.leave(format!("The variable {name}"), MADE_OF_OTHERS);
        }
        let value = carry_file(survey, value, plan).unwrap_or_else(|| value.clone());
        plan.add(
            "provider.env",
            json!({ "name": name, "value": literal(&value) }),
        );
    } else if variable.entry.get("valueFrom").is_some() {
        plan.add("provider.env", variable.entry.clone());
    } else if text(&variable.entry["value"]) != value || value.contains("$(") {
        plan.leave(format!("The variable {name}"), MADE_OF_OTHERS);
    } else {
        let source = json!({ "secretKeyRef": { "name": NEW_SECRET, "key": name } });
        plan.add("provider.env", json!({ "name": name, "valueFrom": source }));
        plan.moved.push(Moved {
            key: name.to_owned(),
            from: Place::Variable,
            contents: value.clone(),
        });
    }
}

const MADE_OF_OTHERS: &str =
    "it is made of other variables. Put its whole value in a Secret, and name that in provider.env";

/// A key, a token or a password, or a URL that holds one.
fn is_secret(name: &str, value: &str) -> bool {
    let endings = ["_KEY", "_KEY_ID", "_SECRET", "_TOKEN", "_PASSWORD"];
    !value.is_empty() && (endings.iter().any(|it| name.ends_with(it)) || value.contains('@'))
}

/// Mounts the volume that holds `path` in the provider too, and gives the file's path there.
fn carry_file(survey: &Survey, path: &str, plan: &mut Plan) -> Option<String> {
    let mounted = Mounted::locate(&survey.upstream.pod, &survey.upstream.container, path)?;
    let name = format!("upstream-{:.50}", text(&mounted.mount["name"]));
    let name = name.trim_end_matches('-');
    let folder = format!("/etc/bulkhead/{name}");
    let mut volume = mounted.volume.clone();
    volume["name"] = Value::from(name);
    plan.add("provider.extraVolumes", volume);
    let mut mount = json!({ "name": name, "mountPath": folder, "readOnly": true });
    if let Some(part) = mounted.mount["subPath"].as_str() {
        mount["mountPath"] = format!("{folder}/{part}").into();
        mount["subPath"] = part.into();
    }
    plan.add("provider.extraVolumeMounts", mount);
    if let Some(on_host) = mounted.host_path() {
        let what = format!("Root's access to {}", on_host.display());
        plan.leave(
            what,
            "the provider runs as user 65532, so let that user read it",
        );
    }
    Some(beneath(&folder, &mounted.inner).display().to_string())
}

/// Mounts that upstream uses without any flag or variable that names them.
fn carry_implicit(survey: &Survey, path: &str, plan: &mut Plan) {
    for (variable, file) in IN_HOME {
        let file = match path.ends_with("/.aws") {
            true => format!("{path}/{file}"),
            false if path.ends_with(&format!("/.aws/{file}")) => path.to_owned(),
            false => continue,
        };
        if !survey.environment.0.contains_key(variable)
            && let Some(file) = carry_file(survey, &file, plan)
        {
            plan.add("provider.env", json!({ "name": variable, "value": file }));
        }
    }
    if ["/etc/ssl", "/etc/pki", "/etc/ca-certificates"]
        .iter()
        .any(|it| path.starts_with(it))
    {
        plan.leave(
            format!("The certificates in {path}"),
            "the image has the public CAs. Give a private one as docs/install.md shows",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_provider_reads_is_carried() {
        for (cloud, carried, left) in [
            (
                Cloud::Aws,
                "AWS_ENDPOINT_URL AWS_ENDPOINT_URL_STS AWS_USE_FIPS_ENDPOINT AWS_CA_BUNDLE no_proxy",
                "AWS_B64ENCODED_CREDENTIALS AWS_SECRET_ACCESS_KEY_OLD AWS_ACCESS_KEY OCI_DEFAULT_REALM",
            ),
            (
                Cloud::Oci,
                "OCI_WORKLOAD_IDENTITY_CLIENT_ID OCI_DEFAULT_CERTS_PATH CLUSTER_IP_FAMILY",
                "OCI_RESOURCE_PRINCIPAL_PRIVATE_PEM OCI_REGION_METADATA AWS_CA_BUNDLE",
            ),
        ] {
            let all = carried.split(' ').chain(left.split(' '));
            let kept = Vec::from_iter(all.filter(|name| why_left(name, cloud).is_none()));
            assert_eq!(kept.join(" "), carried);
        }
    }
}
