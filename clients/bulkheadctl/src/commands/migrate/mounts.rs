//! Where a file that a container sees comes from.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{
    store::{Holder, Key},
    text,
};
use crate::output::items;

pub struct Mounted<'a> {
    pub mount: &'a Value,
    pub volume: &'a Value,
    /// The file's path inside the volume. Empty if it is the volume.
    pub inner: PathBuf,
}

impl<'a> Mounted<'a> {
    /// `None` if `path` is in the image.
    pub fn locate(pod: &'a Value, container: &'a Value, path: &str) -> Option<Self> {
        let holding = items(container, "volumeMounts").filter_map(|mount| {
            let rest = Path::new(path).strip_prefix(mount["mountPath"].as_str()?);
            Some((mount, rest.ok()?))
        });
        let (mount, rest) = holding.min_by_key(|(_, rest)| rest.components().count())?;
        Some(Self {
            mount,
            volume: items(pod, "volumes").find(|volume| volume["name"] == mount["name"])?,
            inner: beneath(text(&mount["subPath"]), rest),
        })
    }

    pub fn host_path(&self) -> Option<PathBuf> {
        let root = self.volume["hostPath"]["path"].as_str()?;
        Some(beneath(root, &self.inner))
    }

    /// The keys that may hold the file. In a projected volume there can be several.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for source in self.sources() {
            for (field, is_secret) in [("secret", true), ("configMap", false)] {
                let Some(source) = source.get(field) else {
                    continue;
                };
                let name = source.get("secretName").unwrap_or(&source["name"]);
                let key = match source.get("items") {
                    None => self.inner.to_str(),
                    Some(_) => (items(source, "items").find(|item| self.is_at(item)))
                        .map(|item| text(&item["key"])),
                };
                keys.extend(key.map(|key| Holder::new(is_secret, name).key(key)));
            }
        }
        keys
    }

    /// The audience, if the file is a token of the Pod's ServiceAccount.
    pub fn token_audience(&self) -> Option<&'a str> {
        let mut tokens = (self.sources()).filter_map(|source| source.get("serviceAccountToken"));
        tokens.find(|token| self.is_at(token))?["audience"].as_str()
    }

    fn sources(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        items(&self.volume["projected"], "sources").chain([self.volume])
    }

    fn is_at(&self, item: &Value) -> bool {
        Path::new(text(&item["path"])) == self.inner
    }
}

/// As `join`, which would end in a slash for an empty `rest`.
pub fn beneath(root: &str, rest: &Path) -> PathBuf {
    Path::new(root).iter().chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_is_followed_through_the_innermost_mount() {
        let pod = json!({ "volumes": [
            { "name": "host", "hostPath": { "path": "/srv/k8s" } },
            { "name": "map", "configMap": { "name": "m" } },
            { "name": "mixed", "projected": { "sources": [
                { "secret": { "name": "s", "items": [{ "key": "k", "path": "a/b" }] } },
                { "serviceAccountToken": { "path": "token", "audience": "sts" } },
            ] } },
        ] });
        let container = json!({ "volumeMounts": [
            { "name": "map", "mountPath": "/etc/k8s/cloud.conf", "subPath": "conf" },
            { "name": "host", "mountPath": "/etc/k8s/" },
            { "name": "mixed", "mountPath": "/etc/k8s/mixed" },
        ] });
        let at = |path| Mounted::locate(&pod, &container, path);
        let keys = |path| Vec::from_iter(at(path).unwrap().keys().iter().map(Key::to_string));
        assert_eq!(
            keys("/etc/k8s/cloud.conf"),
            ["the key conf of the ConfigMap m"]
        );
        assert_eq!(keys("/etc/k8s/mixed/a/b"), ["the key k of the Secret s"]);
        assert!(keys("/etc/k8s/mixed/k").is_empty());
        let token = at("/etc/k8s/mixed/token").unwrap();
        assert_eq!(token.token_audience(), Some("sts"));
        let beside = at("/etc/k8s/cloud.config").unwrap();
        assert_eq!(beside.host_path(), Some("/srv/k8s/cloud.config".into()));
        assert!(at("/etc/k8s.conf").is_none());
    }
}
