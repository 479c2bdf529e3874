//! Where the store is, and the files that open it.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use bulkhead_provider_core::cloud::config::ConfigFile;
use redis::{Client, IntoConnectionInfo, TlsCertificates};
use url::Url;

const PASSWORD_FLAG: &str = "--budget-store-password-file";
const CA_FLAG: &str = "--budget-store-ca";
const MAX_FILE_SIZE: u64 = 1 << 20;

#[derive(Clone)]
pub struct StoreSettings {
    url: Url,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl StoreSettings {
    /// Checks the address and the files, and calls nothing. The address may hold a password by
    /// mistake, so no error repeats it.
    pub fn new(
        address: &str,
        password_file: Option<PathBuf>,
        ca_file: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let url = Url::parse(address.trim()).ok().filter(is_store).context(
            "--budget-store: give redis://HOST:PORT, or rediss://HOST:PORT for TLS. Only USER@ \
             before the host and /DATABASE after the port may be added",
        )?;
        ensure!(
            url.password().is_none(),
            "--budget-store: a password there shows in the list of processes; put it in a file, \
             and name that with {PASSWORD_FLAG}"
        );
        ensure!(
            url.username().is_empty() || password_file.is_some(),
            "--budget-store names a user, so it needs {PASSWORD_FLAG}"
        );
        ensure!(
            ca_file.is_none() || url.scheme() == "rediss",
            "{CA_FLAG} is for TLS, so --budget-store must begin with rediss://"
        );
        let settings = Self {
            url,
            password_file,
            ca_file,
        };
        settings.client()?;
        Ok(settings)
    }

    /// Without the user, which some clients take for a password.
    pub(crate) fn address(&self) -> String {
        let place = &self.url[url::Position::BeforeHost..];
        format!("{}://{place}", self.url.scheme())
    }

    /// Reads the files as they are now.
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let target = self.url.as_str().into_connection_info();
        let mut target = target.map_err(|error| anyhow!("--budget-store: {error}"))?;
        let mut login = target.redis_settings().clone().set_skip_set_lib_name();
        if let Some(path) = &self.password_file {
            login = login.set_password(password(&read(PASSWORD_FLAG, path)?)?);
        }
        target = target.set_redis_settings(login);
        let Some(path) = &self.ca_file else {
            return Ok(Client::open(target)?);
        };
        let ConfigFile { name, text } = read(CA_FLAG, path)?;
        let has_any = text.contains("-----BEGIN CERTIFICATE-----");
        let certificates = TlsCertificates {
            client_tls: None,
            root_cert: Some(text.into_bytes()),
        };
        let client = Client::build_with_tls(target, certificates).ok();
        (client.filter(|_| has_any))
            .with_context(|| format!("{name} is cut short, or holds no PEM certificate"))
    }
}

impl fmt::Display for StoreSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.address())?;
        if let Some(path) = &self.password_file {
            write!(out, ", with the password (hidden) in {}", path.display())?;
        }
        if let Some(path) = &self.ca_file {
            write!(out, ", trusting {}", path.display())?;
        }
        Ok(())
    }
}

fn is_store(url: &Url) -> bool {
    let database = url.path().trim_start_matches('/');
    matches!(url.scheme(), "redis" | "rediss")
        && url.host_str().is_some_and(|host| !host.is_empty())
        && database.bytes().all(|byte| byte.is_ascii_digit())
        && url.query().is_none()
        && url.fragment().is_none()
}

fn read(flag: &str, path: &Path) -> anyhow::Result<ConfigFile> {
    let (name, mut bytes) = (format!("{flag} {}", path.display()), Vec::new());
    match File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes)) {
        Ok(size) if (size as u64) < MAX_FILE_SIZE => Ok(ConfigFile::decode(name, &bytes)),
        Ok(_) => bail!("{name} is 1 MiB or more"),
        Err(error) => bail!("cannot read {name}: {error}"),
    }
}

fn password(file: &ConfigFile) -> anyhow::Result<&str> {
    let (name, password) = (&file.name, file.text.trim());
    ensure!(!password.is_empty(), "{name} is empty");
    ensure!(
        !password.contains('\n'),
        "{name} has several lines; it must hold the password alone"
    );
    ensure!(
        !password.contains(['\0', char::REPLACEMENT_CHARACTER]),
        "{name} is not text; save it as UTF-8"
    );
    Ok(password)
}
