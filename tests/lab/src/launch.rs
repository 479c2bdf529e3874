//! The command line of one of our binaries, before it runs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use bulkhead_ec2_sim::{CLUSTER, Ec2, REGION, VPC};
use bulkhead_oci_sim::Oci;

use crate::service::{Places, Service};
use crate::{Cluster, Jaeger, Output, Process};

/// The path of one of the workspace's binaries, built with the same profile as this program.
/// The two services come from `BULKHEAD_BIN_DIR` instead, if that is set.
pub fn binary(name: &str) -> Result<PathBuf> {
    if let Some(dir) = env::var_os("BULKHEAD_BIN_DIR")
        && matches!(name, "controller-svc" | "provider-svc")
    {
        let path = PathBuf::from(dir).join(name);
        return fs::canonicalize(&path)
            .with_context(|| format!("BULKHEAD_BIN_DIR is set, but there is no {path:?}"));
    }
    let this = env::current_exe()?;
    // A test is in `<profile>/deps`, the benchmark in `<profile>`.
    let mut beside = this.ancestors().skip(1).take(2).map(|dir| dir.join(name));
    beside.find(|path| path.is_file()).with_context(|| {
        format!("{name} is not built: run `cargo xtask test`, or `cargo build --workspace --bins`")
    })
}

/// Runs in a scratch folder that is also its `HOME`, with nothing of this process's environment,
/// and with the AWS SDK's use of the metadata service switched off.
///
/// In arguments and environment values, `{dir}` stands for that folder, `{socket}` for a socket's
/// path in it, and `{admin}` and `{tcp}` for two free loopback addresses.
#[derive(Clone)]
#[must_use]
pub struct Launch {
    program: String,
    defaults: Vec<String>,
    args: Vec<String>,
    env: BTreeMap<String, OsString>,
    files: Vec<(String, Vec<u8>)>,
    stderr: Option<String>,
}

impl Launch {
    /// `program` is a binary of the workspace, or an absolute path. It gets no flags.
    pub fn bare(program: &str) -> Self {
        let (defaults, args, env, files) = Default::default();
        Self {
            program: program.into(),
            defaults,
            args,
            env,
            files,
            stderr: None,
        }
        .env("HOME", "{dir}")
        .env("AWS_EC2_METADATA_DISABLED", "true")
    }

    /// A provider for the simulator's default cluster, on a Unix socket.
    pub fn provider(ec2: &Ec2) -> Self {
        Self::provider_at(&ec2.url()).env("AWS_REGION", ec2.region())
    }

    /// As `provider`, for the cloud at `url`.
    pub fn provider_at(url: &str) -> Self {
        Self::bare("provider-svc")
            .default("--listen=unix:{socket}")
            .default("--admin-listen={admin}")
            .default(format!("--cluster-id={CLUSTER}"))
            .default(format!("--vpc-id={VPC}"))
            .default(format!("--cloud-endpoint={url}"))
            // Keeps the SDK on loopback even in a test that drops the flag.
            .env("AWS_ENDPOINT_URL", url)
            .env("AWS_REGION", REGION)
            .env("AWS_ACCESS_KEY_ID", "LABKEY")
            .env("AWS_SECRET_ACCESS_KEY", "lab-secret")
    }

    /// A provider for the OCI simulator's cluster, with an API key, on a Unix socket.
    pub fn oci_provider(oci: &Oci) -> Self {
        Self::bare("provider-svc")
            .default("--listen=unix:{socket}")
            .default("--admin-listen={admin}")
            .default("--cloud-provider=oci")
            .default(format!("--cluster-id={CLUSTER}"))
            .default(format!("--cloud-endpoint={}", oci.url()))
            .default("--cloud-config={dir}/cloud.conf")
            .file("cloud.conf", oci.cloud_config())
            .env("OCI_METADATA_BASE_URL", oci.metadata_url())
    }

    /// A controller without leader election, under the identity `Cluster::controller`.
    pub fn controller(cluster: &Cluster, provider: &Service) -> Self {
        Self::controller_at(cluster, &provider.endpoint())
    }

    pub fn controller_at(cluster: &Cluster, provider_endpoint: &str) -> Self {
        Self::bare("controller-svc")
            .default(format!(
                "--kubeconfig={}",
                cluster.controller().kubeconfig().display()
            ))
            .default(format!("--provider-endpoint={provider_endpoint}"))
            .default("--admin-listen={admin}")
            .default("--leader-elect=false")
    }

    fn default(mut self, arg: impl Into<String>) -> Self {
        self.defaults.push(arg.into());
        self
    }

    /// Adds an argument, in place of the default flag of the same name if there is one.
    pub fn arg(self, arg: impl Into<String>) -> Self {
        let arg = arg.into();
        self.without(flag_name(&arg)).also(arg)
    }

    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Adds an argument and keeps the default, for a flag that may be repeated.
    pub fn also(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Drops a default flag, such as `--vpc-id`.
    pub fn without(mut self, flag: &str) -> Self {
        self.defaults.retain(|default| flag_name(default) != flag);
        self
    }

    /// Also listens on `Service::tcp_address`.
    pub fn tcp(self) -> Self {
        self.also("--listen={tcp}")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Writes `{dir}/<name>` before the start.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), contents.into()));
        self
    }

    pub fn cloud_config(self, contents: impl Into<Vec<u8>>) -> Self {
        self.file("cloud.conf", contents)
            .arg("--cloud-config={dir}/cloud.conf")
    }

    /// Tells a provider that every bucket that load balancers draw on is huge.
    pub fn with_elb_buckets_lifted(self) -> Self {
        let categories = [
            "AllRequests",
            "Reads",
            "Registrations",
            "Changes",
            "Provisioning",
        ];
        let of_elb = ["elb", "elbv2"].map(|api| categories.map(|it| format!("{api}.{it}")));
        let of_ec2 = [
            "AuthorizeSecurityGroupIngress",
            "CreateSecurityGroup",
            "DeleteSecurityGroup",
            "DescribeAvailabilityZones",
            "DescribeRouteTables",
            "DescribeSecurityGroups",
            "DescribeSubnets",
            "RevokeSecurityGroupIngress",
        ];
        let buckets = of_elb.into_iter().flatten().chain(of_ec2.map(String::from));
        self.args(buckets.map(|bucket| format!("--cloud-limit={bucket}=4000/4000")))
    }

    /// Sends standard error to `path`, such as a pipe, instead of to the log.
    pub fn stderr_to(mut self, path: &str) -> Self {
        self.stderr = Some(path.into());
        self
    }

    /// Exports spans to `jaeger`, promptly.
    pub fn traced(self, jaeger: &Jaeger) -> Self {
        self.traced_to(&jaeger.otlp_grpc_url())
    }

    pub fn traced_to(self, otlp_grpc_url: &str) -> Self {
        self.env("OTEL_EXPORTER_OTLP_ENDPOINT", otlp_grpc_url)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
            .env("OTEL_BSP_SCHEDULE_DELAY", "200")
    }

    /// Starts it, and waits until it answers on its default admin address and socket.
    pub async fn start(self) -> Result<Service> {
        let service = self.spawn()?;
        service.wait_until_listening().await?;
        Ok(service)
    }

    /// Starts it, and waits for nothing.
    pub fn spawn(self) -> Result<Service> {
        let (command, places) = self.prepare()?;
        Ok(Service::new(Process::spawn(command)?, places))
    }

    /// Runs it to its end.
    pub async fn run(self) -> Result<Output> {
        let (command, _places) = self.prepare()?;
        crate::run(command).await
    }

    fn prepare(self) -> Result<(Command, Places)> {
        let args = [self.defaults, self.args].concat();
        let places = Places::for_args(&args)?;
        for (name, contents) in &self.files {
            fs::write(places.dir().join(name), contents)?;
        }
        let program = binary(&self.program)?;
        let mut command = Command::new(&program);
        if let Some(path) = &self.stderr {
            command = Command::new("/bin/sh");
            command
                .args(["-c", r#"exec "$@" 2>"$0""#, path])
                .arg(program);
        }
        command
            .args(args.iter().map(|arg| places.fill(arg)))
            .current_dir(places.dir())
            .env_clear();
        for (name, value) in self.env {
            command.env(
                name,
                value
                    .to_str()
                    .map_or(value.clone(), |text| places.fill(text).into()),
            );
        }
        Ok((command, places))
    }
}

fn flag_name(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(name, _)| name)
}
