//! Every way in which a Node can be stuck. Its Event, the metric, `explain` and `doctor` must agree.

mod cases;
mod unattended;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{Lab, Launch, Service, eventually};
use serde_json::Value;

use crate::bulkheadctl::{ctl, json};
use crate::scene::{all_hold, says};

struct Case {
    node: String,
    /// Of the Event, and in what `explain` and `doctor` say.
    reason: &'static str,
    /// The cause or the fix, in the Event and in `explain`.
    words: &'static str,
    /// A gauge, and the value of its label `reason`.
    metric: (&'static str, &'static str),
}

struct Scene<'a> {
    lab: &'a Lab,
    provider: Service,
    controller: Service,
    flags: &'a [&'a str],
}

impl<'a> Scene<'a> {
    async fn start(lab: &'a Lab, provider: Launch, flags: &'a [&'a str]) -> Result<Self> {
        let provider = provider.arg("--refresh-interval=1s").start().await?;
        let controller = (lab.controller(&provider).args(flags.iter().copied())).args([
            "--route-reconciliation-period=500ms",
            "--node-monitor-period=500ms",
        ]);
        Ok(Self {
            controller: controller.start().await?,
            lab,
            provider,
            flags,
        })
    }

    /// The exit code and the JSON of a command that reads the cluster.
    async fn ask(&self, words: &str) -> Result<(i32, Value)> {
        let command = ctl(&self.provider, words)
            .env("KUBECONFIG", self.lab.cluster.admin().kubeconfig())
            .env(
                "BULKHEAD_CONTROLLER_FLAGS",
                Value::from(self.flags).to_string(),
            );
        json(command).await
    }

    async fn all_agree(&self, cases: &[Case]) -> Result<()> {
        let mut results = Vec::new();
        for case in cases {
            results.push((case.words, self.event_metric_and_explain_agree(case).await));
        }
        let (code, report) = self.ask("doctor").await?;
        let checks = || report["checks"].as_array().into_iter().flatten();
        for case in cases {
            let tells = |check: &Value| {
                let detail = check["detail"].as_str().unwrap_or_default();
                check["result"] == "warning"
                    && detail.starts_with(case.reason)
                    && detail.contains(&case.node)
            };
            let told = (code != 0 && checks().any(tells)).then_some(());
            results.push((
                case.words,
                told.with_context(|| format!("doctor: {report:#}")),
            ));
        }
        all_hold(results)
    }

    async fn event_metric_and_explain_agree(&self, case: &Case) -> Result<()> {
        let Case {
            node,
            reason,
            words,
            metric: (gauge, label),
        } = case;
        eventually("the Event and the metric", async || {
            let events = self.lab.cluster.events(node).await?;
            let mut of_reason = events
                .iter()
                .filter(|it| it.reason.as_deref() == Some(reason));
            let messages = Vec::from_iter(events.iter().map(|it| &it.message));
            ensure!(of_reason.any(|it| says(it, words)), "{messages:?}");
            let metrics = self.controller.metrics().await?;
            ensure!(
                metrics.sum(gauge, &[("reason", label)]) > 0.0,
                "no {gauge} {label}"
            );
            Ok(())
        })
        .await?;
        let (code, report) = self.ask(&format!("explain {node}")).await?;
        let views = report["controllers"].as_array().into_iter().flatten();
        let tells = |view: &Value| {
            let text = view["blockedBy"].to_string();
            view["reason"] == *reason && text.contains(words)
        };
        ensure!(
            code == 5 && views.chain([&report]).any(tells),
            "explain exits {code}: {report:#}"
        );
        Ok(())
    }
}
