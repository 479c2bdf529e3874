//! Generates the contract's code with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const FILES: [&str; 4] = [
    "bulkhead/v1/identity.proto",
    "bulkhead/v1/instance.proto",
    "bulkhead/v1/load_balancer.proto",
    "bulkhead/v1/route.proto",
];
const KEY_TRAITS: &str = "#[derive(Eq, Hash)]";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=bulkhead");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler
        .include_source_info(true)
        .include_imports(true)
        .open_files(FILES)?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .btree_map(".")
        // Callers rely on these traits, which prost leaves off whatever holds a list of messages.
        .type_attribute(".bulkhead.v1.InstanceFilter", KEY_TRAITS)
        .type_attribute(".bulkhead.v1.ListInstancesRequest", KEY_TRAITS)
        .type_attribute(".bulkhead.v1.WatchInstancesRequest", KEY_TRAITS)
        .generate_default_stubs(true)
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
