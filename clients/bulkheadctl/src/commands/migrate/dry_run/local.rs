//! Turns a container of the rendered chart into a command on this machine.

use std::{
    env,
    ffi::OsString,
    fs::{self, Permissions},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    commands::migrate::{
        environment::Environment,
        mounts::Mounted,
        store::{Key, Store},
        text,
    },
    output::items,
};

/// They name the Pod's token, its API server or a collector, none of which this machine has.
const ONLY_IN_A_POD: [&str; 4] = [
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "KUBECONFIG",
    "OTEL_",
];
const OWN_CREDENTIALS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE"];
/// This machine's would outrank the Pod's own credentials, or be mixed with them.
const INHERITED_CREDENTIALS: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
];

pub struct Local<'a> {
    store: &'a Store<'a>,
    objects: &'a [Value],
    caveats: &'a mut Vec<String>,
    /// Holds the files that the containers would mount. Only this user can enter it.
    folder: TempDir,
    files: usize,
}

impl<'a> Local<'a> {
    pub fn new(
        store: &'a Store<'a>,
        objects: &'a [Value],
        caveats: &'a mut Vec<String>,
    ) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        Ok(Self {
            store,
            objects,
            caveats,
            folder: folder.context("cannot make a temporary folder")?,
            files: 0,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `service` is `provider` or `controller`. Arguments that begin as one of `dropped` are left out.
    pub async fn command(&mut self, service: &str, dropped: &[&str]) -> anyhow::Result<Command> {
        let mut pods = (self.objects.iter()).map(|object| &object["spec"]["template"]["spec"]);
        let pod = pods.find(|pod| pod["containers"][0]["name"] == service);
        let pod = pod.with_context(|| format!("with these values the chart has no {service}"))?;
        let environment = Environment::read(self.store, &pod["containers"][0]).await?;

        let mut command = Command::new(program(&format!("{service}-svc")));
        for argument in items(&pod["containers"][0], "args") {
            let mut argument = environment.expand(text(argument));
            if dropped.iter().any(|it| argument.starts_with(it)) {
                continue;
            }
            if let Some((flag, path)) = argument.split_once('=') {
                let file = self.here(pod, path).await?;
                let file = file.with_context(|| format!("the file of {flag} does not exist"))?;
                argument = format!("{flag}={}", file.display());
            }
            command.arg(argument);
        }
        if env::var_os("RUST_LOG").is_none() {
            command.env("RUST_LOG", "warn");
        }
        self.set_variables(pod, &environment, &mut command).await?;
        Ok(command)
    }

    async fn set_variables(
        &mut self,
        pod: &Value,
        environment: &Environment,
        command: &mut Command,
    ) -> anyhow::Result<()> {
        let mut variables = Vec::new();
        for (name, variable) in &environment.0 {
            if ONLY_IN_A_POD.iter().any(|it| name.starts_with(it)) {
                continue;
            }
            let value = match (&variable.text, Key::of_variable(&variable.entry)) {
                (Some(value), _) => self.here(pod, value).await?.map(OsString::from),
                (None, Some(key)) => self.store.read(&key).await?.map(OsString::from_vec),
                (None, None) => None,
            };
            match value {
                Some(value) => variables.push((name.as_str(), value)),
                None => {
                    (self.caveats).push(format!("It ran without {name}, which cannot be had here"))
                }
            }
        }
        if variables
            .iter()
            .any(|(name, _)| OWN_CREDENTIALS.contains(name))
        {
            for name in INHERITED_CREDENTIALS {
                command.env_remove(name);
            }
        } else if pod["containers"][0]["args"]
            .to_string()
            .contains("--cloud-provider=aws")
        {
            let caveat = "It used this machine's credentials. `helm test` tries the Pods' own";
            self.caveats.push(caveat.into());
        }
        command.envs(variables);
        Ok(())
    }

    /// The value as it is, unless it is the path of a mounted file. Then it is that file's path on
    /// this machine, if it can be had.
    async fn here(&mut self, pod: &Value, value: &str) -> anyhow::Result<Option<PathBuf>> {
        let Some(mounted) = Mounted::locate(pod, &pod["containers"][0], value) else {
            return Ok(Some(value.into()));
        };
        let Some((_, bytes)) = self.store.first(mounted.keys()).await? else {
            return Ok(mounted.host_path().filter(|path| path.exists()));
        };
        self.files += 1;
        let file = self.folder().join(format!("file-{}", self.files));
        fs::write(&file, bytes).context("cannot write a temporary file")?;
        Ok(Some(file))
    }
}

/// Beside this program, as in a release's archive, or else on `PATH`.
fn program(name: &str) -> PathBuf {
    let beside = env::current_exe().map(|this| this.with_file_name(name));
    let beside = beside.ok().filter(|path| path.is_file());
    beside.unwrap_or_else(|| name.into())
}
