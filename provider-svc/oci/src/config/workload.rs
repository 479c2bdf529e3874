//! The variables of workload identity, which are those of Oracle's controller.

use bulkhead_provider_core::cloud::config::{ConfigError, Given, url};

use crate::auth::Exchange;

const DOMAIN_URL: &str = "OCI_WORKLOAD_IDENTITY_DOMAIN_URL";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub(super) fn exchange(variable: impl Fn(&str) -> Option<String>) -> Result<Exchange, ConfigError> {
    let optional = |name: &str| {
        let value = variable(&format!("OCI_WORKLOAD_IDENTITY_{name}"))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let missing = |name: &str| {
        ConfigError(format!(
            "useWorkloadIdentity needs the variable OCI_WORKLOAD_IDENTITY_{name}"
        ))
    };
    let required = |name| optional(name).ok_or_else(|| missing(name));
    let or = |name, default: &str| optional(name).unwrap_or_else(|| default.to_owned());

    let domain = Given::check(Given::new(DOMAIN_URL, variable(DOMAIN_URL)), url)?;
    let domain = domain.ok_or_else(|| missing("DOMAIN_URL"))?.value;
    let mut fields = vec![
        (
            "grant_type",
            "urn:ietf:params:oauth:grant-type:token-exchange".to_owned(),
        ),
        (
            "requested_token_type",
            or("REQUESTED_TOKEN_TYPE", "urn:oci:token-type:oci-rpst"),
        ),
        ("subject_token_type", or("SUBJECT_TOKEN_TYPE", "jwt")),
        ("res_type", required("RESOURCE_TYPE")?),
    ];
    fields.extend(optional("RPST_EXP").map(|lifetime| ("rpst_exp", lifetime)));
    let instance_signs = optional("USE_INSTANCE_PRINCIPAL_FOR_TOKEN_EXCHANGE");
    Ok(Exchange {
        url: format!("{domain}/oauth2/v1/token"),
        token_path: or("TOKEN_PATH", TOKEN_PATH),
        fields,
        client: match instance_signs {
            Some(value) if value.eq_ignore_ascii_case("true") => None,
            _ => Some((required("CLIENT_ID")?, required("CLIENT_SECRET")?)),
        },
    })
}
