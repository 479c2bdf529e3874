//! Each program: how to recognise it, and the pinned version to install.

use crate::Probe;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubectl,
    Go,
    /// Jaeger 2.
    Jaeger,
    /// Jaeger 1's query service, which has the web UI that Jaeger 2 lacks when built with Go alone.
    JaegerQuery,
    Helm,
    Promtool,
    Buf,
    Grpcurl,
    Shellcheck,
    Valkey,
    Actionlint,
    Crane,
    Syft,
    Cosign,
    /// A Python that can run `-m moto.server`.
    MotoPython,
    /// A Python that can import Oracle's SDK, `oci`.
    OciPython,
    /// A Python with what `docs/api.md` has a client install.
    GrpcPython,
    /// A Python with ruff, mypy, and the types of what our programs import.
    PythonLinters,
    Kubelet,
    KubeProxy,
    /// With `ctr` and its shim for runc beside it.
    Containerd,
    Runc,
    Buildah,
    Busybox,
    /// The CNI plugin `ptp`, with `host-local` and `loopback` beside it.
    CniPlugins,
    Nft,
    Ip,
}

pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) program: &'static str,
    pub(crate) probe: Probe,
    pub(crate) source: Source,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// A conda-forge package and its version.
    Conda(&'static str, &'static str),
    /// A Go main package and its module's version.
    Go(&'static str, &'static str),
    /// As `Go`, but these Debian packages are tried first, to save a long build.
    DebianOrGo(&'static [&'static str], &'static str, &'static str),
    /// A Debian package, in the version that this system's `apt-get` offers, and the programs to
    /// take from it. The packages that it needs and the system lacks are unpacked with it.
    Debian(&'static str, &'static [&'static str]),
    /// Requirements for a virtual environment, the first pinned with `==`.
    Pip(&'static [&'static str]),
}

const MOTO_VERSION: &str = "from importlib.metadata import version as v; \
    v('flask'); v('flask-cors'); print('moto', v('moto'))";
const OCI_VERSION: &str = "from importlib.metadata import version as v; print('oci', v('oci'))";
const GRPC_VERSION: &str = "from importlib.metadata import version as v; \
    v('grpcio-status'); print('grpcio-tools', v('grpcio-tools'))";
const LINTERS_VERSION: &str = "from importlib.metadata import version as v; \
    v('ruff'); v('mypy-protobuf'); v('types-grpcio-status'); print('mypy', v('mypy'))";

impl Tool {
    /// What the plain tests run.
    pub const ALL: [Self; 17] = [
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::Kubectl,
        Self::Go,
        Self::Jaeger,
        Self::JaegerQuery,
        Self::Helm,
        Self::Promtool,
        Self::Buf,
        Self::Grpcurl,
        Self::Shellcheck,
        Self::Valkey,
        Self::MotoPython,
        Self::OciPython,
        Self::GrpcPython,
    ];

    /// What only a release, or the check of its workflow, runs.
    pub const RELEASE: &[Self] = &[Self::Actionlint, Self::Crane, Self::Syft, Self::Cosign];

    /// What only `cargo xtask lint` runs.
    pub const LINT: &[Self] = &[Self::PythonLinters];

    /// What only the cluster of real kubelets runs.
    pub const CLUSTER: &[Self] = &[
        Self::Kubelet,
        Self::KubeProxy,
        Self::Containerd,
        Self::Runc,
        Self::Buildah,
        Self::Busybox,
        Self::CniPlugins,
        Self::Nft,
        Self::Ip,
    ];

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub(crate) fn spec(self) -> Spec {
        use Source::{Conda, Debian, DebianOrGo, Go, Pip};
        let probe = |args, marker, minimum| Probe {
            args,
            marker,
            minimum,
        };
        let program = |name, probe, source| Spec {
            name,
            program: name,
            probe,
            source,
        };
        let python = |name, probe, source| Spec {
            name,
            program: "python3",
            probe,
            source,
        };
        let kubernetes = |name| {
            let probe = probe(&["--version"], "Kubernetes", (1, 31));
            program(name, probe, Conda("kubernetes-server", "1.34.3"))
        };
        match self {
            Self::Etcd => program(
                "etcd",
                probe(&["--version"], "etcd Version:", (3, 4)),
                Conda("etcd", "3.4.16"),
            ),
            Self::KubeApiserver => kubernetes("kube-apiserver"),
            Self::KubeControllerManager => kubernetes("kube-controller-manager"),
            Self::KubeScheduler => kubernetes("kube-scheduler"),
            Self::Kubectl => program(
                "kubectl",
                probe(&["version", "--client"], "Client Version:", (1, 33)),
                Conda("kubernetes-client", "1.34.3"),
            ),
            Self::Go => program(
                "go",
                probe(&["version"], "go version", (1, 26)),
                Conda("go-nocgo", "1.26.3"),
            ),
            Self::Jaeger => program(
                "jaeger",
                probe(&["--help"], "Jaeger backend", (2, 0)),
                // The module's v1.75.0 is Jaeger 2.12.
                Go("github.com/jaegertracing/jaeger/cmd/jaeger", "v1.75.0"),
            ),
            Self::JaegerQuery => program(
                "jaeger-query",
                // Later ones name the remote storage type differently.
                probe(&["version"], r#""gitVersion":"v1.31"#, (0, 0)),
                Conda("jaeger-query", "1.31.0"),
            ),
            Self::Helm => program(
                "helm",
                probe(&["version", "--short"], "v", (4, 0)),
                Conda("kubernetes-helm", "4.2.0"),
            ),
            Self::Promtool => program(
                "promtool",
                probe(&["--version"], "promtool, version", (2, 30)),
                // conda-forge's prometheus package has only the server.
                DebianOrGo(
                    &["promtool", "prometheus"],
                    "github.com/prometheus/prometheus/cmd/promtool",
                    "v0.307.3",
                ),
            ),
            Self::Buf => program(
                "buf",
                probe(&["--version"], "", (1, 50)),
                Conda("buf", "1.66.0"),
            ),
            Self::Grpcurl => program(
                "grpcurl",
                probe(&["-version"], "grpcurl", (1, 9)),
                Conda("grpcurl", "1.9.3"),
            ),
            Self::Shellcheck => program(
                "shellcheck",
                probe(&["--version"], "version:", (0, 8)),
                Conda("shellcheck", "0.11.0"),
            ),
            Self::Valkey => program(
                "valkey-server",
                probe(&["--version"], " v=", (7, 2)),
                Conda("valkey-server", "9.1.0"),
            ),
            Self::Actionlint => program(
                "actionlint",
                probe(&["-version"], "", (1, 7)),
                Conda("actionlint", "1.7.12"),
            ),
            Self::Crane => program(
                "crane",
                probe(&["version"], "", (0, 20)),
                Conda("crane", "0.21.6"),
            ),
            Self::Syft => program(
                "syft",
                probe(&["--version"], "syft", (1, 20)),
                Conda("syft", "1.44.0"),
            ),
            Self::Cosign => program(
                "cosign",
                probe(&["version"], "GitVersion:", (3, 0)),
                Conda("cosign", "3.0.4"),
            ),
            Self::MotoPython => python(
                "moto",
                probe(&["-c", MOTO_VERSION], "moto", (5, 2)),
                Pip(&["moto[ec2]==5.2.7", "flask", "flask-cors"]),
            ),
            Self::OciPython => python(
                "oci",
                probe(&["-c", OCI_VERSION], "oci", (2, 150)),
                Pip(&["oci==2.195.0"]),
            ),
            Self::GrpcPython => python(
                "grpcio-tools",
                probe(&["-c", GRPC_VERSION], "grpcio-tools", (1, 60)),
                Pip(&["grpcio-tools==1.86.1", "grpcio-status"]),
            ),
            Self::PythonLinters => python(
                "python-linters",
                probe(&["-c", LINTERS_VERSION], "mypy", (2, 5)),
                Pip(&[
                    "mypy==2.5.0",
                    "ruff==0.17.8",
                    "mypy-protobuf==5.1.0",
                    "types-grpcio==1.85.0.20261028",
                    "types-grpcio-status==1.0.0.20260408",
                    "grpcio-tools==1.86.1",
                    "grpcio-status",
                    "cryptography",
                ]),
            ),
            Self::Kubelet => kubernetes("kubelet"),
            Self::KubeProxy => kubernetes("kube-proxy"),
            Self::Containerd => program(
                "containerd",
                probe(&["--version"], "containerd/containerd ", (1, 6)),
                Debian(
                    "containerd",
                    &["containerd", "containerd-shim-runc-v2", "ctr"],
                ),
            ),
            Self::Runc => program(
                "runc",
                probe(&["--version"], "runc version", (1, 1)),
                Debian("runc", &["runc"]),
            ),
            Self::Buildah => program(
                "buildah",
                probe(&["--version"], "buildah version", (1, 28)),
                Debian("buildah", &["buildah"]),
            ),
            Self::Busybox => program(
                "busybox",
                probe(&["--help"], "BusyBox", (1, 30)),
                Debian("busybox-static", &["busybox"]),
            ),
            Self::CniPlugins => Spec {
                name: "cni-plugins",
                program: "ptp",
                probe: probe(&[], "CNI protocol versions supported:", (0, 1)),
                source: Debian(
                    "containernetworking-plugins",
                    &["ptp", "host-local", "loopback"],
                ),
            },
            Self::Nft => program(
                "nft",
                probe(&["--version"], "nftables", (1, 0)),
                Debian("nftables", &["nft"]),
            ),
            Self::Ip => program(
                "ip",
                probe(&["-Version"], "iproute2-", (5, 0)),
                Debian("iproute2", &["ip"]),
            ),
        }
    }
}
