//! Upstream's cloud-config: where it is kept, and what it says.

use std::{fs::File, io::Read};

use anyhow::{Context, anyhow};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::{
    mounts::Mounted,
    store::{Key, Store},
    upstream::Upstream,
};
use crate::failure::{Exit, Failure};

/// The provider's limit, and a Secret's.
const MAX_SIZE: u64 = 1 << 20;

pub enum Origin {
    Key(Key),
    /// The copy that `--cloud-config` names.
    File(String),
}

pub struct CloudConfig {
    pub origin: Origin,
    /// Every line ends in a line feed alone.
    pub text: String,
}

impl CloudConfig {
    /// `path` is where upstream's container sees it.
    pub async fn read(
        store: &Store<'_>,
        upstream: &Upstream,
        path: Option<&str>,
        copy: Option<&str>,
    ) -> Result<Option<Self>, Failure> {
        let usage = |message: String| Err(Failure::new(Exit::Usage, message));
        let Some(path) = path else {
            return match copy {
                None => Ok(None),
                Some(_) => usage(format!(
                    "{upstream} has no cloud-config: leave out --cloud-config"
                )),
            };
        };
        let mounted = Mounted::locate(&upstream.pod, &upstream.container, path);
        let keys = mounted.as_ref().map(Mounted::keys).unwrap_or_default();
        let (origin, bytes) = match (keys.first().cloned(), copy) {
            (Some(key), Some(_)) => {
                return usage(format!(
                    "upstream's cloud-config is {key}: leave out --cloud-config"
                ));
            }
            (Some(key), None) => {
                let missing = || anyhow!("upstream's cloud-config is {key}, which does not exist");
                let (key, bytes) = store.first(keys).await?.ok_or_else(missing)?;
                (Origin::Key(key), bytes)
            }
            (None, Some(copy)) => (Origin::File(copy.to_owned()), read_copy(copy)?),
            (None, None) => {
                let place = match mounted.and_then(|it| it.host_path()) {
                    Some(on_host) => format!("{} on its Nodes", on_host.display()),
                    None => format!("{path} in its container"),
                };
                return usage(format!(
                    "upstream's cloud-config is the file {place}: name that file, or a copy of \
                     it, with --cloud-config"
                ));
            }
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Ok(Some(Self { origin, text }))
    }

    /// Oracle's is YAML. If it is not, the provider says why, and without quoting a secret.
    pub fn as_yaml(&self) -> Value {
        // A regional subnet is named twice in `securityLists`.
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::PassThrough };
        serde_saphyr::from_str_with_options(&self.text, options).unwrap_or_default()
    }
}

fn read_copy(path: &str) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read --cloud-config {path}"))?;
    anyhow::ensure!(
        (size as u64) < MAX_SIZE,
        "--cloud-config {path} is 1 MiB or more, which no cloud-config is"
    );
    Ok(bytes)
}
