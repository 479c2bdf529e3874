//! Signatures, by cosign. Each is verified as soon as it is made.

use std::env;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use bulkhead_tools::{Tool, run, workspace_root};

use super::output;

const GITHUB_ISSUER: &str = "https://token.actions.githubusercontent.com";

/// cosign's options for one way to sign.
pub(super) struct Signer {
    sign: Vec<String>,
    verify: Vec<String>,
}

impl Signer {
    /// Signs with no key, as the workflow that is running, and records that in Sigstore's public log.
    pub(super) fn workflow() -> Result<Self> {
        let workflow = env::var("GITHUB_WORKFLOW_REF")
            .ok()
            .context("outside a GitHub workflow there is no identity to sign as: give --key")?;
        Ok(Self {
            sign: Vec::new(),
            verify: vec![
                format!("--certificate-identity=https://github.com/{workflow}"),
                format!("--certificate-oidc-issuer={GITHUB_ISSUER}"),
            ],
        })
    }

    /// Signs with a key, and calls none of Sigstore's services.
    pub(super) fn key(file: &Path) -> Result<Self> {
        let key = format!("--key={}", file.display());
        let public = output(cosign("public-key")?.arg(&key).stdin(Stdio::inherit()))
            .with_context(|| format!("cannot use the key {}", file.display()))?;
        let dist = workspace_root().join("dist");
        let public_file = dist.join("cosign.pub");
        fs::create_dir_all(dist)?;
        fs::write(&public_file, public)?;
        Ok(Self {
            sign: vec![
                key,
                "--use-signing-config=false".into(),
                "--tlog-upload=false".into(),
            ],
            verify: vec![
                format!("--key={}", public_file.display()),
                "--insecure-ignore-tlog".into(),
            ],
        })
    }

    /// Signs an image or a chart, and puts the signature beside it.
    pub(super) fn sign_in_registry(&self, reference: &str) -> Result<()> {
        run(cosign("sign")?.args(&self.sign).args(["--yes", reference]))?;
        output(cosign("verify")?.args(&self.verify).arg(reference)).map(drop)
    }

    /// Writes the signature to `FILE.sigstore.json`.
    pub(super) fn sign_file(&self, file: &Path) -> Result<()> {
        let file = file.display().to_string();
        let files = [format!("--bundle={file}.sigstore.json"), file];
        let mut sign = cosign("sign-blob")?;
        run(sign.args(&self.sign).arg("--yes").args(&files))?;
        run(cosign("verify-blob")?.args(&self.verify).args(&files))
    }
}

fn cosign(verb: &str) -> Result<Command> {
    let mut cosign = Command::new(Tool::Cosign.ensure()?);
    cosign.arg(verb);
    Ok(cosign)
}
