//! Who set a Node's instance type, by the API server's record in `metadata.managedFields`.

use serde::{Deserialize, de::IgnoredAny};

/// The name under which the controller writes Nodes.
pub const FIELD_MANAGER: &str = "bulkhead";

/// The fields that one writer was the last to change. Only two labels are read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ManagedFields {
    manager: String,
    fields_v1: Option<Fields>,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "f:metadata")]
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "f:labels")]
    labels: Option<Labels>,
}

/// The deprecated labels decide, since they are copied to their twins.
#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "f:beta.kubernetes.io/instance-type")]
    instance_type: Option<IgnoredAny>,
    #[serde(rename = "f:failure-domain.beta.kubernetes.io/region")]
    region: Option<IgnoredAny>,
}

impl ManagedFields {
    /// Whether this writer set the instance type and is no cloud controller. Those go by many
    /// names, but set the region with it.
    pub(super) fn overrides_instance_type(&self) -> bool {
        let metadata = self.fields_v1.as_ref().and_then(|it| it.metadata.as_ref());
        let labels = metadata.and_then(|it| it.labels.as_ref());
        self.manager != FIELD_MANAGER
            && labels.is_some_and(|set| set.instance_type.is_some() && set.region.is_none())
    }
}
