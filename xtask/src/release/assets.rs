//! The files of a release. The archives hold the very programs that the pushed images do.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_tools::{Tool, run};

use super::{IMAGES, Registry, VERSION, chart, output, sbom};
use crate::dist::{self, BINARIES, fresh_dir};

pub(super) const CHECKSUMS: &str = "SHA256SUMS";
/// The images by digest, one on each line.
const IMAGE_LIST: &str = "images.txt";

pub(super) struct Cpu {
    /// As images name it.
    pub(super) platform: &'static str,
    /// As Rust names it.
    pub(super) name: &'static str,
    elf_machine: u16,
}

pub(super) const CPUS: [Cpu; 2] = [
    Cpu {
        platform: "linux/amd64",
        name: "x86_64",
        elf_machine: 62,
    },
    Cpu {
        platform: "linux/arm64",
        name: "aarch64",
        elf_machine: 183,
    },
];

pub(super) fn write(registry: &Registry, out: &Path) -> Result<()> {
    let images = pinned_images(registry)?;
    fresh_dir(out)?;
    let scratch = out.join("scratch");
    for cpu in &CPUS {
        fresh_dir(&scratch)?;
        for (name, image) in IMAGES.iter().zip(&images) {
            extract_programs(image, cpu, &scratch)?;
            let file = format!("{name}-{VERSION}-linux-{}.spdx.json", cpu.name);
            sbom::of_image(image, cpu, &out.join(file))?;
        }
        let programs = scratch.join("usr/local/bin");
        for binary in BINARIES {
            check_cpu(&programs.join(binary), cpu)?;
        }
        dist::archive(&programs, &format!("linux-{}", cpu.name), out)?;
    }
    let crates = out.join(format!("bulkhead-{VERSION}-crates.spdx.json"));
    sbom::of_crates(&scratch, &crates)?;
    chart::package(registry, &scratch, out)?;
    fs::remove_dir_all(scratch)?;
    fs::write(out.join(IMAGE_LIST), images.join("\n") + "\n")?;
    write_checksums(out)?;
    println!("{}", out.display());
    Ok(())
}

/// The images by digest, if they and the files in `dir` are still as they were packaged.
pub(super) fn packaged_images(registry: &Registry, dir: &Path) -> Result<Vec<String>> {
    verify_checksums(dir)?;
    let images = pinned_images(registry)?;
    let packaged = fs::read_to_string(dir.join(IMAGE_LIST))?;
    ensure!(
        packaged.lines().eq(&images),
        "the images in {registry} are not those that were packaged:\n{}",
        packaged.trim_end()
    );
    Ok(images)
}

fn pinned_images(registry: &Registry) -> Result<Vec<String>> {
    IMAGES.iter().map(|name| registry.pinned(name)).collect()
}

fn extract_programs(image: &str, cpu: &Cpu, scratch: &Path) -> Result<()> {
    run(Command::new(Tool::Crane.ensure()?)
        .args(["export", "--platform", cpu.platform, image, "image.tar"])
        .current_dir(scratch))?;
    run(Command::new("tar")
        .args(["-xf", "image.tar", "usr/local/bin"])
        .current_dir(scratch))
}

/// Nothing runs the other CPU's programs before they ship, so at least their kind is checked.
fn check_cpu(program: &Path, cpu: &Cpu) -> Result<()> {
    let name = program.file_name().unwrap_or_default().display();
    let mut header = [0; 20];
    File::open(program)
        .and_then(|mut file| file.read_exact(&mut header))
        .with_context(|| format!("cannot read {name} from the images for {}", cpu.platform))?;
    ensure!(
        header.starts_with(b"\x7fELF") && header.ends_with(&cpu.elf_machine.to_le_bytes()),
        "the images' {name} is not a program for {}",
        cpu.platform
    );
    Ok(())
}

fn write_checksums(dir: &Path) -> Result<()> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    let sums = output(Command::new("sha256sum").args(names).current_dir(dir))?;
    Ok(fs::write(dir.join(CHECKSUMS), sums)?)
}

fn verify_checksums(dir: &Path) -> Result<()> {
    ensure!(
        dir.join(CHECKSUMS).exists(),
        "nothing is packaged: run the step `package` first"
    );
    run(Command::new("sha256sum")
        .args(["--check", "--quiet", CHECKSUMS])
        .current_dir(dir))
    .context("a file has changed since it was packaged")
}

#[cfg(test)]
mod tests {
    use std::env;

    use super::*;

    #[test]
    fn a_program_for_another_cpu_is_refused() -> Result<()> {
        let this = env::current_exe()?;
        for cpu in &CPUS {
            assert_eq!(check_cpu(&this, cpu).is_ok(), cpu.name == env::consts::ARCH);
        }
        Ok(())
    }

    #[test]
    fn a_file_that_changed_after_packaging_is_not_published() -> Result<()> {
        let dir = env::temp_dir().join(format!("bulkhead-assets-{}", std::process::id()));
        fresh_dir(&dir)?;
        fs::write(dir.join("archive"), "packaged")?;
        let unpackaged = verify_checksums(&dir);
        write_checksums(&dir)?;
        let untouched = verify_checksums(&dir);
        fs::write(dir.join("archive"), "changed")?;
        let changed = verify_checksums(&dir);
        fs::remove_dir_all(dir)?;
        assert!(unpackaged.is_err() && changed.is_err());
        untouched
    }
}
