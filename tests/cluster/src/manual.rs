//! The manual's commands, read from its pages so that they cannot go stale unnoticed.

use std::fs;

use anyhow::{Context, Result, ensure};
use bulkhead_tools::workspace_root;

/// What the simulated cloud needs on top of the manual's values, relative to the checkout.
pub const VALUES: &str = "tests/cluster/files/values.yaml";

/// The arguments of the manual's `helm install`, with the cluster's registry and values.
pub fn helm_install() -> Result<Vec<String>> {
    let mut args = arguments("helm install ")?;
    for arg in &mut args {
        *arg = arg.replace("registry.example.com/", "localhost/");
    }
    // Not among the values, since the first release's chart refuses the key.
    args.extend(["--values", VALUES, "--set", "controllers.service=true"].map(String::from));
    if !args.iter().any(|arg| arg == "--wait") {
        args.push("--wait".into());
    }
    Ok(args)
}

/// The words, after the program's name, of the first line that begins with `start`.
pub fn arguments(start: &str) -> Result<Vec<String>> {
    let page = read("install.md")?;
    let line = page.lines().find(|line| line.starts_with(start));
    let line = line.with_context(|| format!("docs/install.md has no `{start}` command"))?;
    let words = line.split_whitespace().take_while(|word| *word != "#");
    Ok(words.skip(1).map(String::from).collect())
}

/// Each line of the `sh` blocks between the heading that begins with `title` and the next heading,
/// with the cluster's registry and single spaces.
pub fn commands(page: &str, title: &str) -> Result<Vec<String>> {
    let text = read(page)?.replace("registry.example.com/", "localhost/");
    let is_heading = |line: &&str| line.starts_with("##") || line.starts_with("# ");
    let mut lines = text.lines();
    lines.find(|line| is_heading(line) && line.trim_start_matches(['#', ' ']).starts_with(title));
    let (mut commands, mut fence) = (Vec::new(), None);
    for line in lines {
        match (fence, line.trim().strip_prefix("```")) {
            (None, None) if is_heading(&line) => break,
            (None, language) => fence = language,
            (Some(_), Some(_)) => fence = None,
            (Some("sh"), None) => commands.push(Vec::from_iter(line.split_whitespace()).join(" ")),
            (Some(_), None) => {}
        }
    }
    commands.retain(|command| !command.is_empty());
    ensure!(
        !commands.is_empty(),
        "{page} has no command under `{title}`"
    );
    Ok(commands)
}

/// With each command on one line.
fn read(page: &str) -> Result<String> {
    let text = fs::read_to_string(workspace_root().join("docs").join(page))?;
    Ok(text.replace("\r\n", "\n").replace("\\\n", " "))
}
