//! Whether a tag and the files that name a version agree.

use std::fs;

use anyhow::{Context, Result, ensure};
use bulkhead_tools::workspace_root;

use super::VERSION;

pub(super) fn check(tag: &str) -> Result<()> {
    let read = |file| {
        fs::read_to_string(workspace_root().join(file))
            .with_context(|| format!("cannot read {file}"))
    };
    let chart = read("deploy/chart/Chart.yaml")?;
    compare(tag, VERSION, &chart, &read("deploy/docker-bake.hcl")?)
}

fn compare(tag: &str, cargo: &str, chart: &str, bake: &str) -> Result<()> {
    let wanted = tag.trim().strip_prefix('v');
    let wanted = wanted.with_context(|| format!("the tag `{tag}` must be like v{cargo}"))?;
    let bake_tag = bake.split_once(r#"variable "TAG""#);
    let found = [
        ("Cargo.toml's version", Some(cargo)),
        ("Chart.yaml's version", yaml_value(chart, "version:")),
        ("Chart.yaml's appVersion", yaml_value(chart, "appVersion:")),
        (
            "docker-bake.hcl's TAG",
            bake_tag.and_then(|(_, block)| block.split('"').nth(1)),
        ),
    ];
    let wrong = found
        .iter()
        .filter(|(_, version)| *version != Some(wanted))
        .map(|(place, version)| format!("{place} is {}", version.unwrap_or("missing")));
    let wrong = Vec::from_iter(wrong).join(", and ");
    ensure!(wrong.is_empty(), "the tag is {tag}, but {wrong}");
    Ok(())
}

/// The one-word value of a key at the top level.
fn yaml_value<'a>(yaml: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = yaml.trim_start_matches('\u{feff}').lines();
    let value = lines.find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHART: &str = "version: 1.2.3\nappVersion: 1.2.3\n";
    const BAKE: &str = "variable \"REGISTRY\" { default = \"r\" }\n\
                        variable \"TAG\" {\n  default = \"1.2.3\"\n}\n";

    #[test]
    fn this_checkout_can_be_released_under_its_own_version_only() {
        check(&format!("v{VERSION}")).unwrap();
        check("v999.0.0").unwrap_err();
    }

    #[test]
    fn quotes_comments_and_windows_files_make_no_difference() {
        let chart = "\u{feff}version: '1.2.3' # ours\r\nappVersion:  \"1.2.3\"\r\n";
        compare("v1.2.3", "1.2.3", chart, BAKE).unwrap();
    }

    #[test]
    fn each_version_that_differs_is_named() {
        let refusal =
            |tag, cargo, chart, bake| compare(tag, cargo, chart, bake).unwrap_err().to_string();
        let old_bake = BAKE.replace("1.2.3", "1.2.2");
        for (error, end) in [
            (refusal("1.2.3", "1.2.3", CHART, BAKE), "be like v1.2.3"),
            (
                refusal("v1.2.3", "1.2.4", CHART, BAKE),
                "but Cargo.toml's version is 1.2.4",
            ),
            (
                refusal("v1.2.3", "1.2.3", "version: 1.2.30\n", BAKE),
                "but Chart.yaml's version is 1.2.30, and Chart.yaml's appVersion is missing",
            ),
            (
                refusal("v1.2.3", "1.2.3", CHART, &old_bake),
                "but docker-bake.hcl's TAG is 1.2.2",
            ),
        ] {
            assert!(error.ends_with(end), "{error}");
        }
    }
}
