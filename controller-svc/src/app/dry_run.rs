//! `--dry-run --once`: one look at every Node and Service, and a report that shows how far it saw.

mod coverage;
mod permissions;
mod problem;
mod problems;
mod services;
mod summary;
mod survey;
mod table;
#[cfg(test)]
mod tests;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use bulkhead_decisions::flags::ReportFormat;
use tracing::error;

use self::{summary::Summary, survey::Survey};
use super::{service::Service, term::Term};
use crate::cluster::Authority;

/// How long a peer is waited for.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn report_once(
    service: &Service,
    authority: &Arc<Authority>,
) -> anyhow::Result<ExitCode> {
    let report = service.report.as_ref().context("--once needs --dry-run")?;
    let look = async {
        let view = Term::start(service, authority).await.settled().await?;
        anyhow::Ok(Survey::take(service, &view, report.take()).await)
    };
    let survey = tokio::select! {
        biased;
        survey = look => survey?,
        () = service.api_server.until_down_for(PATIENCE) => anyhow::bail!(service.api_server.complaint()),
        () = service.provider.until_down_for(PATIENCE) => anyhow::bail!(service.provider.complaint()),
    };
    let summary = Summary::of(survey);
    print(&summary, service.flags.output).context("cannot write the report")?;
    Ok(summary.exit_code().into())
}

fn print(summary: &Summary, format: Option<ReportFormat>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let text = match (format, stdout.is_terminal()) {
        (Some(ReportFormat::Table), _) | (None, true) => table::render(summary),
        (Some(ReportFormat::Json), _) | (None, false) => {
            // Whoever sends the report to a file must still see why it failed.
            for problem in &summary.problems {
                error!(fix = problem.fix, "{}", problem.message);
            }
            serde_json::to_string_pretty(summary)?
        }
    };
    match writeln!(stdout, "{text}") {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
