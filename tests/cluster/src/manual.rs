//! The commands of docs/install.md, read from that page so that it cannot go stale unnoticed.

use std::fs;

use anyhow::{Context, Result};
use bulkhead_tools::workspace_root;

/// What the simulated cloud needs on top of the manual's values, relative to the checkout.
pub const VALUES: &str = "tests/cluster/files/values.yaml";

/// The arguments of the manual's `helm install`, with the cluster's registry and values.
pub fn helm_install() -> Result<Vec<String>> {
    let mut args = arguments("helm install ")?;
    for arg in &mut args {
        *arg = arg.replace("registry.example.com/", "localhost/");
    }
    args.extend(["--values", VALUES].map(String::from));
    if !args.iter().any(|arg| arg == "--wait") {
        args.push("--wait".into());
    }
    Ok(args)
}

/// The words, after the program's name, of the first line that begins with `start`.
pub fn arguments(start: &str) -> Result<Vec<String>> {
    let page = fs::read_to_string(workspace_root().join("docs/install.md"))?;
    let page = page.replace("\r\n", "\n").replace("\\\n", " ");
    let line = page.lines().find(|line| line.starts_with(start));
    let line = line.with_context(|| format!("docs/install.md has no `{start}` command"))?;
    let words = line.split_whitespace().take_while(|word| *word != "#");
    Ok(words.skip(1).map(String::from).collect())
}
