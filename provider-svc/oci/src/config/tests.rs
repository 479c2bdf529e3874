use std::sync::LazyLock;

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

/// A key's PEM, and its fingerprint.
static KEY: LazyLock<(String, String)> = LazyLock::new(|| {
    let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
    let block = pem::Pem::new("PRIVATE KEY", key.as_der().unwrap().as_ref());
    let text = pem::encode(&block).replace('\r', "");
    (text, key::fingerprint(&key).unwrap())
});

fn file() -> String {
    let (key, fingerprint) = (KEY.0.trim().replace('\n', "\n    "), &KEY.1);
    format!(
        "\
auth:
  region: us-phoenix-1
  tenancy: ocid1.tenancy.oc1..t
  user: ocid1.user.oc1..u
  fingerprint: {fingerprint}
  passphrase: SECRET
  key: |
    {key}
compartment: ocid1.compartment.oc1..c
vcn: ocid1.vcn.oc1.phx.v
routeTables:
  - ocid1.routetable.oc1.phx.r
loadBalancer:
  disabled: true
  subnet1: ocid1.subnet.oc1.phx.s
  securityLists: {{a: b}}
"
    )
}

fn load(text: impl AsRef<[u8]>) -> Result<Settings, ConfigError> {
    let file = ConfigFile::decode("oci.yaml".into(), text.as_ref());
    Settings::combine(Overrides::default(), &file, |_| None)
}

/// Everything that the provider would print about this file.
fn printed(text: impl AsRef<[u8]>) -> String {
    match load(text) {
        Ok(settings) => format!("{settings}{}", settings.warnings().join("\n")),
        Err(error) => error.0,
    }
}

fn has_secret(printed: &str) -> bool {
    let mut pieces = KEY.0.lines().skip(1).filter_map(|line| line.get(16..32));
    printed.contains("SECRET") || pieces.any(|piece| printed.contains(piece))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let settings = load(file()).unwrap();
    assert_eq!(settings.route_table_ids, ["ocid1.routetable.oc1.phx.r"]);
    assert!(settings.warnings().is_empty() && settings.vcn_subnet.is_none());
    for variant in [
        file().replace('\n', "\r\n"),
        format!("\u{feff}---\n# note\n{}", file()),
        file().replace("us-phoenix-1", "\"PHX\" # note"),
        file().replace("SECRET", "007"),
        file().replace("{a: b}", "\n    a: b\n    a: b"),
        file().replace("key: |", "key: >"),
        file().replace("\ncompartment", "\n    OCI_API_KEY\ncompartment"),
    ] {
        assert_eq!(printed(variant), settings.to_string());
    }
}

#[test]
fn a_mistake_is_named_and_no_secret_is_shown() {
    let key_line = &format!("    {}\n", KEY.0.lines().nth(2).unwrap());
    for (from, to, expected) in [
        (
            "  tenancy: ocid1.tenancy.oc1..t\n",
            "",
            "auth.tenancy is missing",
        ),
        ("us-phoenix-1", "SECRET", "auth.region: not a region"),
        ("  user:", "  region: SECRET\n  user:", "given twice"),
        (
            "  disabled: true\n",
            "",
            "Keeping Oracle's controller for load balancers",
        ),
        ("vcn:", "tags: {}\nvcn:", "tags is ignored"),
        ("vcn:", "metrics: {}\nvcn:", "metrics is ignored"),
        ("{a: b}", "{a: b, a: c}\nvnc: x", "nearest known one is vcn"),
        (
            "vcn:",
            "useWorkloadIdentity: true\nuseInstancePrincipals: true\nvcn:",
            "keep one",
        ),
        ("ocid1.user.oc1..u", "SECRET", "auth.user: not the OCID"),
        (key_line.as_str(), "", "auth.key: not an RSA key"),
        (
            "-----BEGIN PRIVATE KEY-----",
            "",
            "auth.key: not a private key",
        ),
        ("\n    ", "\n  ", "malformed YAML"),
        (
            "passphrase: SECRET",
            "passphrase: \"SECRET",
            "malformed YAML",
        ),
        (
            "  - ocid1.routetable.oc1.phx.r",
            "  SECRET",
            "wrong kind of value",
        ),
        ("vcn:", "compartment: SECRET\nvcn:", "given twice"),
        (
            "vcn:",
            "useWorkloadIdentity: true\nvcn:",
            "OCI_WORKLOAD_IDENTITY_DOMAIN_URL",
        ),
        (
            "routeTables:",
            "routetables:",
            "nearest known one is routeTables",
        ),
        ("vcn:", "rateLimiter: {}\nvcn:", "--read-share"),
        (&KEY.1, "aa:bb", "is not that of auth.key"),
    ] {
        let printed = printed(file().replace(from, to));
        assert!(
            printed.contains(expected) && !has_secret(&printed),
            "{expected}: {printed}"
        );
    }
    assert!(printed("auth:\n  user: a\n user: b").starts_with("oci.yaml, line 3"));
}

#[test]
fn a_bad_variable_is_named() {
    let file = ConfigFile::decode("oci.yaml".into(), file().as_bytes());
    for (name, value, cause) in [
        (
            "OCI_DEFAULT_REALM",
            "host.example/path",
            "not a realm's domain",
        ),
        (
            "OCI_SDK_AUTH_CLIENT_REGION_URL",
            "ftp://host.example",
            "not a URL",
        ),
        (CA_FILE, "missing.pem", "No such file"),
        (CA_FILE, "Cargo.toml", "not a file of certificates"),
    ] {
        let variable = |asked: &str| (asked == name).then(|| value.to_owned());
        let error = Settings::combine(Overrides::default(), &file, variable)
            .err()
            .unwrap()
            .0;
        assert!(error.starts_with(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn deprecated_spellings_and_the_balancers_subnet_still_count() {
    let old = "auth: {useInstancePrincipals: true, compartment: ocid1.tenancy.oc1..t, regionKey: PHX}\n\
        loadBalancer: {subnet1: ocid1.subnet.oc1.phx.s}";
    let settings = load(old).unwrap();
    assert!(matches!(settings.identity, Identity::Instance));
    assert_eq!(settings.compartment.unwrap().value, "ocid1.tenancy.oc1..t");
    assert_eq!(settings.region_key.unwrap(), "phx");
    assert_eq!(settings.vcn_subnet.unwrap(), "ocid1.subnet.oc1.phx.s");
    let disabled = printed(old.replace("{subnet1", "{disabled: true, subnet1"));
    assert!(disabled.contains("no VCN is set"), "{disabled}");
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_damage_makes_the_key_show(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "\n {0,4}|: |[\\[\\]{}\"'&*!|#\t]"), 1..4),
    ) {
        let mut text = file();
        for (at, inserted) in edits {
            text.insert_str(at.index(text.len()), &inserted);
        }
        let printed = printed(text);
        prop_assert!(!has_secret(&printed), "{printed}");
    }
}
