//! The tags that say which cluster a resource belongs to.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{Filter, Tag};

use crate::filter;

const PREFIX: &str = "kubernetes.io/cluster/";
const LEGACY_KEY: &str = "KubernetesCluster";

#[derive(Clone, Debug)]
pub(crate) struct ClusterTags {
    id: String,
}

impl ClusterTags {
    pub(crate) fn new(id: &str) -> Self {
        Self { id: id.to_owned() }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn key(&self) -> String {
        format!("{PREFIX}{}", self.id)
    }

    /// Finds the cluster's resources in one request, along with those that have another
    /// cluster's legacy tag. [`marks`](Self::marks) tells them apart.
    pub(crate) fn filter(&self) -> Filter {
        filter::exactly("tag-key", [self.key().as_str(), LEGACY_KEY])
    }

    pub(crate) fn marks(&self, tags: &[Tag]) -> bool {
        tags.iter().any(|tag| cluster_of(tag) == Some(&self.id))
    }

    pub(crate) fn marks_pairs(&self, tags: &BTreeMap<String, String>) -> bool {
        tags.contains_key(&self.key()) || tags.get(LEGACY_KEY) == Some(&self.id)
    }

    /// The tags of a resource that is made for the cluster.
    pub(crate) fn owned(&self, with_legacy: bool) -> BTreeMap<String, String> {
        let mut tags = BTreeMap::from([(self.key(), "owned".to_owned())]);
        tags.extend(with_legacy.then(|| (LEGACY_KEY.to_owned(), self.id.clone())));
        tags
    }

    pub(crate) fn marks_another(&self, tags: &[Tag]) -> bool {
        tags.iter().filter_map(cluster_of).any(|id| id != self.id)
    }

    pub(crate) fn is_membership_key(key: &str) -> bool {
        key == LEGACY_KEY || key.starts_with(PREFIX)
    }
}

/// Every cluster that the tags name.
pub(crate) fn clusters_of(tags: &[Tag]) -> BTreeSet<&str> {
    tags.iter().filter_map(cluster_of).collect()
}

fn cluster_of(tag: &Tag) -> Option<&str> {
    let id = match tag.key()? {
        LEGACY_KEY => tag.value(),
        key => key.strip_prefix(PREFIX),
    };
    id.filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_tag_marks_a_member_but_only_with_the_whole_id() {
        let cluster = ClusterTags::new("prod");
        for (key, value, ours, another) in [
            ("kubernetes.io/cluster/prod", "owned", true, false),
            ("kubernetes.io/cluster/prod", "", true, false),
            ("KubernetesCluster", "prod", true, false),
            ("kubernetes.io/cluster/prod2", "owned", false, true),
            ("KubernetesCluster", "Prod", false, true),
            ("Name", "prod", false, false),
        ] {
            let tags = [Tag::builder().key(key).value(value).build()];
            assert_eq!(cluster.marks(&tags), ours, "{key}={value}");
            assert_eq!(cluster.marks_another(&tags), another, "{key}={value}");
        }
    }
}
