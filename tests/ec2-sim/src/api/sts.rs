//! STS, as far as assuming a role needs it.

use std::time::SystemTime;

use super::{ApiError, Reply, required};
use crate::account::Account;
use crate::request::TOKEN_OF;
use crate::{ASSUMED_ACCESS_KEY, Request};

pub(super) fn serves(action: &str) -> bool {
    matches!(action, "AssumeRole" | "AssumeRoleWithWebIdentity")
}

pub(super) fn call(account: &Account, request: &Request) -> Result<Reply, ApiError> {
    let role = required(request, "RoleArn")?.to_owned();
    if account.denied.contains(&request.action) {
        let message = format!(
            "Not authorized to perform: sts:{} on {role}",
            request.action
        );
        return Err(ApiError::new(403, "AccessDenied", message));
    }
    let result = format!("{}Result", request.action);
    let token = format!("{TOKEN_OF}{}", request.access_key().unwrap_or_default());
    let expiry =
        humantime::format_rfc3339_seconds(SystemTime::now() + account.settings.session_length);
    Ok(Reply::new(0, move |xml| {
        xml.element(&result, |xml| {
            xml.element("Credentials", |xml| {
                xml.text("AccessKeyId", ASSUMED_ACCESS_KEY);
                xml.text("SecretAccessKey", "assumed-secret");
                xml.text("SessionToken", &token);
                xml.value("Expiration", expiry);
            });
            xml.element("AssumedRoleUser", |xml| {
                xml.text("Arn", &role);
                xml.text("AssumedRoleId", "AROASIMULATED:session");
            });
        });
    }))
}
