//! Free-form tags. Their keys may not hold a period, so an underscore stands for one in
//! everything before a key's last slash: `bulkhead_internal/terminate-on-delete`.

use bulkhead_provider_core::cloud::writes::Tags;
use serde_json::json;

use crate::model::DefinedTags;

const CLUSTER_PREFIX: &str = "kubernetes_io/cluster/";
const MAX_TAGS: usize = 10;
const MAX_JSON_SIZE: usize = 5000;
const MAX_KEY_LENGTH: usize = 100;
const MAX_VALUE_LENGTH: usize = 256;

pub(crate) fn to_oci(key: &str) -> String {
    key.replace('.', "_")
}

pub(crate) fn from_oci(key: &str) -> String {
    match key.rsplit_once('/') {
        Some((prefix, name)) => format!("{}/{name}", prefix.replace('_', ".")),
        None => key.to_owned(),
    }
}

/// The key of a cluster's tag, as OCI has it.
pub(crate) fn cluster_key(cluster_id: &str) -> String {
    format!("{CLUSTER_PREFIX}{}", to_oci(cluster_id))
}

/// OCI ignores the letter case of keys.
pub(crate) fn is_cluster_key(oci_key: &str) -> bool {
    oci_key.to_ascii_lowercase().starts_with(CLUSTER_PREFIX)
}

pub(crate) fn check(key: &str, value: &str) -> Result<(), String> {
    let oci_key = to_oci(key);
    let is_printable = key.bytes().all(|byte| byte.is_ascii_graphic());
    let problem = if !is_printable || !(1..=MAX_KEY_LENGTH).contains(&key.len()) {
        format!("needs a key of 1 to {MAX_KEY_LENGTH} ASCII characters, with no space")
    } else if value.chars().count() > MAX_VALUE_LENGTH || value.contains(char::is_control) {
        format!("needs a value of at most {MAX_VALUE_LENGTH} printable characters")
    } else if is_cluster_key(&oci_key) {
        "decides which cluster an instance belongs to".to_owned()
    } else if from_oci(&oci_key) != key {
        format!("cannot be stored on OCI; use {:?}", from_oci(&oci_key))
    } else {
        return Ok(());
    };
    Err(format!("the tag {key:?} {problem}"))
}

pub(crate) fn check_room(tags: &Tags) -> Result<(), String> {
    match tags.len() {
        count if count > MAX_TAGS => Err(format!(
            "that makes {count} tags, and OCI allows {MAX_TAGS} free-form tags on an instance"
        )),
        _ => Ok(()),
    }
}

/// A likely reason for a refusal. Oracle does not say how it counts, so no write is held back.
pub(crate) fn too_large(free_form: &Tags, defined: &DefinedTags) -> Option<String> {
    let size = json!(free_form).to_string().len() + json!(defined).to_string().len();
    (size > MAX_JSON_SIZE).then(|| {
        format!("its free-form and defined tags would be {size} bytes of JSON, and OCI allows 5 KB")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_accepted_reads_back_the_same() {
        for key in [
            "team",
            "cost_center",
            "bulkhead.internal/x",
            "k8s.io/a/b.c/d_e",
        ] {
            assert_eq!(check(key, "v"), Ok(()));
            assert!(!to_oci(key).contains('.'));
            assert_eq!(from_oci(&to_oci(key)), key);
        }
    }

    #[test]
    fn other_keys_are_refused_with_the_reason() {
        for (key, reason) in [
            ("cost.center", "use \"cost_center\""),
            ("my_team/x", "use \"my.team/x\""),
            ("two words", "no space"),
            ("", "1 to 100"),
            ("Kubernetes.io/cluster/other", "which cluster"),
        ] {
            assert!(check(key, "v").unwrap_err().contains(reason), "{key}");
        }
    }
}
