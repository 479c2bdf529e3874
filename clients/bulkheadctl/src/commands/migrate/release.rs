//! The Helm release. The dry run and the printed steps both take their arguments from here.

pub const NAME: &str = "bulkhead";
/// Selects its controllers' workload and Pods.
pub const CONTROLLERS: &str =
    "app.kubernetes.io/instance=bulkhead,app.kubernetes.io/component=controller";

#[derive(Debug, clap::Args)]
pub struct HelmArgs {
    /// Bulkhead's chart, as Helm takes it
    #[arg(long, value_name = "CHART", default_value = "deploy/chart")]
    chart: String,

    /// A file of values that go beneath those written, such as an installer's; repeatable
    #[arg(long, value_name = "FILE")]
    values: Vec<String>,

    /// A value that goes on top of those written, such as image.registry=HOST/PATH; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub struct Release<'a> {
    pub helm: &'a HelmArgs,
    pub values_file: &'a str,
    /// Upstream's, where its Secrets are.
    pub namespace: &'a str,
    /// It is installed, and the values go on top of those that it has.
    pub exists: bool,
}

impl Release<'_> {
    /// What follows `helm template`, `helm install` or `helm upgrade`.
    pub fn arguments(&self) -> Vec<&str> {
        let mut words = vec![NAME, &self.helm.chart, "--namespace", self.namespace];
        let files = self.helm.values.iter().map(String::as_str);
        words.extend(
            files
                .chain([self.values_file])
                .flat_map(|file| ["--values", file]),
        );
        words.extend(self.helm.set.iter().flat_map(|value| ["--set", value]));
        words
    }
}
