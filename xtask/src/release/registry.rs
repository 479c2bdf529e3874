//! The place in a registry that a release goes to.

use std::fmt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_tools::Tool;

use super::{VERSION, output};

/// A host and a path, such as `ghcr.io/acme/bulkhead`.
#[derive(Debug)]
pub(super) struct Registry(String);

impl Registry {
    pub(super) fn parse(text: &str) -> Result<Self> {
        // A repository on GitHub may have capitals in its name, and an image may not.
        let name = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/".contains(c);
        // Without a host, every program would take it for an account on Docker Hub.
        let host = name.split('/').next().unwrap_or_default();
        let has_host = host == "localhost" || host.contains(['.', ':']);
        ensure!(
            has_host && name.chars().all(allowed) && !name.contains("//"),
            "the registry `{text}` must be a host and a path, like registry.example.com/bulkhead"
        );
        Ok(Self(name))
    }

    pub(super) fn is_loopback(&self) -> bool {
        let host = self.0.split(['/', ':']).next();
        matches!(host, Some("localhost" | "127.0.0.1"))
    }

    /// This release's `name`, by its tag.
    pub(super) fn tagged(&self, name: &str) -> String {
        format!("{self}/{name}:{VERSION}")
    }

    /// This release's `name`, by the digest that its tag has now.
    pub(super) fn pinned(&self, name: &str) -> Result<String> {
        let digest = output(&mut self.digest(name)?)
            .with_context(|| format!("cannot find {}", self.tagged(name)))?;
        Ok(format!("{self}/{name}@{}", digest.trim()))
    }

    /// A registry may deny that it can be asked about a repository that is not there yet, so a
    /// denial counts as absence. No answer at all is an error.
    pub(super) fn has(&self, name: &str) -> Result<bool> {
        let answer = self.digest(name)?.output().context("cannot start crane")?;
        let complaint = String::from_utf8_lossy(&answer.stderr);
        let absent = ["MANIFEST_UNKNOWN", "NAME_UNKNOWN", "NOT_FOUND", "DENIED"];
        ensure!(
            answer.status.success() || absent.iter().any(|code| complaint.contains(code)),
            "cannot tell whether {} exists: {}",
            self.tagged(name),
            complaint.trim()
        );
        Ok(answer.status.success())
    }

    fn digest(&self, name: &str) -> Result<Command> {
        let mut crane = Command::new(Tool::Crane.ensure()?);
        crane.args(["digest", &self.tagged(name)]);
        Ok(crane)
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_is_a_host_and_a_path_in_lower_case() {
        let typed = Registry::parse(" registry.example.com/Acme/Bulkhead/ ").unwrap();
        assert_eq!(typed.to_string(), "registry.example.com/acme/bulkhead");
        for bad in ["", "acme/bulkhead", "oci://a.example/b", "a.example/b c"] {
            Registry::parse(bad).expect_err(bad);
        }
    }

    #[test]
    fn only_loopback_is_spoken_to_without_tls() {
        for (name, loopback) in [
            ("127.0.0.1:5000/bulkhead", true),
            ("localhost/bulkhead", true),
            ("localhost.example.com/bulkhead", false),
        ] {
            assert_eq!(Registry::parse(name).unwrap().is_loopback(), loopback);
        }
    }
}
