//! Lints and type-checks the Python programs.

use std::fs;
use std::process::Command;

use anyhow::Result;
use bulkhead_tools::{Tool, run, workspace_root};

use crate::target_dir;

/// The folders that hold Python.
const FOLDERS: [&str; 2] = ["clients/python", "tests/oci-sim"];

pub(crate) fn lint() -> Result<()> {
    let python = Tool::PythonLinters.ensure()?;
    let scratch = target_dir()?.join("python");
    let stubs = scratch.join("stubs");
    if stubs.exists() {
        fs::remove_dir_all(&stubs)?;
    }
    fs::create_dir_all(&stubs)?;
    let module = |name: &str| {
        let mut command = Command::new(&python);
        command.args(["-m", name]).current_dir(workspace_root());
        command
    };
    run(module("ruff").args(["check", "--no-cache"]).args(FOLDERS))?;
    run(module("ruff")
        .args(["format", "--check", "--no-cache"])
        .args(FOLDERS))?;
    // The types come from the contract, so a field that it lacks fails here.
    let mut protoc = module("grpc_tools.protoc");
    for plugin in ["mypy", "mypy_grpc"] {
        let program = python.with_file_name(format!("protoc-gen-{plugin}"));
        protoc.arg(format!("--plugin={}", program.display()));
        protoc.arg(format!("--{plugin}_out=quiet:{}", stubs.display()));
    }
    run(protoc.args(["-Iproto", "proto/bulkhead/v1/instance.proto"]))?;
    run(module("mypy")
        .args(FOLDERS)
        .env("MYPYPATH", stubs)
        .env("MYPY_CACHE_DIR", scratch.join("cache")))
}
