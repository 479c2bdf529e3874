//! What the clouds' settings have in common.

use std::{
    fmt::{self, Display},
    fs::File,
    io::Read,
    path::PathBuf,
    str::FromStr,
};

use url::Url;

use super::scope::ScopeFlag;

const MAX_FILE_SIZE: u64 = 1 << 20;

/// What the command line says. An empty value counts as not given.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub cloud_config: Option<PathBuf>,
    pub cluster_id: Option<String>,
    pub vpc_id: Option<String>,
    pub endpoint: Option<String>,
    /// The addresses of an instance that has both families, unless the file chooses them.
    pub default_families: Vec<IpFamily>,
    /// This machine may belong to another cluster, so its tags and network say nothing.
    pub outside_cluster: bool,
    /// The scopes beside the one that the rest describes.
    pub scopes: Vec<ScopeFlag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

/// A setting that is missing or wrong. The text names it and the fix, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// A value, and the flag, key or variable that gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given {
    pub value: String,
    source: &'static str,
}

/// The contents of `--cloud-config`.
pub struct ConfigFile {
    /// The flag and its path, for messages.
    pub name: String,
    /// Bytes that did not decode are U+FFFD, and every line ends in a line feed alone.
    pub text: String,
}

impl Overrides {
    pub fn read_file(&self) -> Result<Option<ConfigFile>, ConfigError> {
        let path = self.cloud_config.as_ref();
        let Some(path) = path.filter(|path| !path.as_os_str().is_empty()) else {
            return Ok(None);
        };
        let name = format!("--cloud-config {}", path.display());
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|it| it.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
        let problem = match read {
            Ok(size) if (size as u64) < MAX_FILE_SIZE => {
                return Ok(Some(ConfigFile::decode(name, &bytes)));
            }
            Ok(_) => "it is 1 MiB or more".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(ConfigError(format!(
            "cannot read {name}: {problem}. Give the path of a readable cloud-config file"
        )))
    }

    pub fn checked_endpoint(&self) -> Result<Option<String>, ConfigError> {
        let given = Given::new("--cloud-endpoint", self.endpoint.clone());
        Ok(Given::check(given, url)?.map(|given| given.value))
    }
}

impl IpFamily {
    /// As in `ipv6, ipv4`.
    pub fn list(families: &[Self]) -> String {
        Vec::from_iter(families.iter().map(Self::to_string)).join(", ")
    }
}

impl FromStr for IpFamily {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "ipv4" => Ok(Self::V4),
            "ipv6" => Ok(Self::V6),
            _ => Err(format!("{text:?} is not an IP family; use ipv4 or ipv6")),
        }
    }
}

impl Display for IpFamily {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::V4 => "ipv4",
            Self::V6 => "ipv6",
        })
    }
}

impl ConfigFile {
    /// Takes UTF-8, or UTF-16 with a byte-order mark, and any line ending.
    pub fn decode(name: String, bytes: &[u8]) -> Self {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let (pairs, _) = bytes.as_chunks();
            String::from_utf16_lossy(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
        };
        let text = match bytes {
            [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Self {
            name,
            text: text.replace('\r', "\n"),
        }
    }
}

impl Given {
    /// `None` if the value is blank.
    pub fn new(source: &'static str, value: Option<String>) -> Option<Self> {
        let value = value?.trim().to_owned();
        (!value.is_empty()).then_some(Self { value, source })
    }

    /// `check` gives the value's proper form, or says what is wrong with it.
    pub fn check(
        given: Option<Self>,
        check: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Option<Self>, ConfigError> {
        let checked = given.map(|Self { value, source }| match check(&value) {
            Ok(value) => Ok(Self { value, source }),
            Err(problem) => Err(ConfigError(format!("{source}: {problem}"))),
        });
        checked.transpose()
    }
}

impl Display for Given {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} (from {})", self.value, self.source)
    }
}

/// An endpoint, with no slash at its end. It may hold a password, so an error never repeats it.
pub fn url(text: &str) -> Result<String, String> {
    let url = Url::parse(text).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("not a URL; use one like https://host.example")?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        return Err("the URL has a user, password, query or fragment; remove it".to_owned());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// A warning about a key, section or service, which offers the nearest that is known.
pub fn unknown_name(kind: &str, name: &str, known: &[&str]) -> String {
    let name: String = name.chars().take(64).collect();
    let likeness = |known: &str| {
        strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase())
    };
    let nearest = (known.iter()).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let nearest = nearest.copied().unwrap_or_default();
    format!("unknown {kind} {name:?} is ignored; the nearest known one is {nearest}")
}
