use bulkhead_provider_core::cloud::config::ConfigFile;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

const FILE: &str = "\
[Global]
Zone = us-west-2-lax-1b
KubernetesClusterID = Prod
VPC = vpc-0a
RouteTableID = rtb-1
RouteTableID = rtb-2
NodeIPFamilies = ipv6
NodeIPFamilies = ipv4
RoleARN = arn:aws:iam::123456789012:role/ccm
DisableSecurityGroupIngress
[ServiceOverride \"1\"]
Service = EC2
Region = us-west-2
URL = https://ec2.corp.example
SigningRegion = corp-1
";

fn load_with(
    flags: Overrides,
    file: impl AsRef<[u8]>,
    env: &[(&str, &str)],
) -> Result<Settings, ConfigError> {
    let file = CloudConfig::parse(&ConfigFile::decode("cloud.conf".into(), file.as_ref()))?;
    let variable = |name: &str| Some(env.iter().find(|pair| pair.0 == name)?.1.to_owned());
    Settings::combine(flags, file, variable, || variable("profile"))
}

fn load(file: impl AsRef<[u8]>) -> Result<Settings, ConfigError> {
    load_with(Overrides::default(), file, &[])
}

#[test]
fn every_key_reaches_the_settings() {
    let settings = load(FILE).unwrap();
    assert_eq!(settings.region.as_ref().unwrap().value, "us-west-2");
    assert_eq!(settings.cluster_id.as_ref().unwrap().value, "Prod");
    assert_eq!(settings.vpc_id.as_ref().unwrap().value, "vpc-0a");
    assert_eq!(settings.route_table_ids, ["rtb-1", "rtb-2"]);
    assert_eq!(settings.families, [IpFamily::V6, IpFamily::V4]);
    assert_eq!(settings.role.as_ref().unwrap().account, "123456789012");
    let ec2 = settings
        .service_override(Service::Ec2, "us-west-2")
        .unwrap();
    assert_eq!(ec2.url, "https://ec2.corp.example");
    assert!(settings.warnings().is_empty());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = load(FILE).unwrap().to_string();
    let quoted = |open: &str, close: &str| {
        let quote = |line: &str| match line.split_once(" = ") {
            Some((key, value)) => format!("{key}={open}{value}{close}\n"),
            None => format!("{line}\n"),
        };
        FILE.lines().map(quote).collect::<String>()
    };
    let utf16 = format!("\u{feff}{FILE}");
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        FILE.replace('\n', "\r\n"),
        FILE.replace('\n', "\r"),
        format!("\u{feff}{FILE}"),
        FILE.trim_end().to_owned(),
        FILE.replace('\n', " ; note\n\n# note\n\t"),
        FILE.replace(" = ", "\u{a0}=\u{a0}"),
        FILE.to_lowercase().replace("prod", "Prod"),
        FILE.replace("ipv6\nNodeIPFamilies =", "IPv6,"),
        FILE.replace("rtb-1\nRouteTableID = ", "rtb-1,"),
        FILE.replace("VPC =", "[GLOBAL]\nVPC = vpc-old\nVPC ="),
        FILE.replace("Zone =", "NodeIPFamilies = ipv4\nNodeIPFamilies\nZone ="),
        quoted("\"", "\""),
        quoted("'", "'"),
        quoted("“", "”"),
    ];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let settings = load(&file).unwrap();
        let file = String::from_utf8_lossy(&file);
        assert_eq!(settings.to_string(), expected, "{file}");
        assert!(settings.warnings().is_empty(), "{file}");
    }
}

#[test]
fn what_is_ignored_gets_a_warning() {
    for (file, warning) in [
        (
            "[Global]\nNodeIPFamily = ipv6",
            "line 2: unknown key \"NodeIPFamily\" is ignored; the nearest known one is NodeIPFamilies",
        ),
        ("[Global]\nClusterID = a", "is KubernetesClusterID"),
        ("[Global]\nVpcID = vpc-1", "is VPC"),
        ("[Gobal]\nVPC = vpc-1", "line 1: unknown section \"Gobal\""),
        ("[Global \"x\"]", "remove the name"),
        ("[ServiceOverride]\nService = ecc2", "known one is EC2"),
        ("[Global]\nSourceARN = arn:a:b:c:d:e", "without RoleARN"),
        (
            "[Global]\nZone=us-east-1a\nRegion=eu-west-1",
            "line 3: Region",
        ),
        (
            &FILE.replace("Region = us-west-2", "Region = us-west-1"),
            "is for us-west-1",
        ),
    ] {
        let settings = load(file).unwrap();
        let warnings = settings.warnings();
        assert!(
            matches!(warnings, [one] if one.contains(warning)),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_wrong_value_is_refused_with_its_line_and_the_fix() {
    for (lines, error) in [
        ("NodeIPFamilies = ipv4,ipv5", "use ipv4 or ipv6"),
        ("Zone = nowhere", "use one like us-east-1a"),
        ("Region = us-east-1a", "use us-east-1"),
        ("VPC = subnet-1", "use one like vpc-"),
        ("VPC", "write VPC = <value>"),
        ("RouteTableID = *", "use one like rtb-"),
        ("RoleARN = ccm", "use one like arn:"),
        ("SupportedTopologyInstanceTypePattern = (", "unclosed group"),
        ("KubernetesClusterID = kubernetes.io/cluster/a", "use \"a\""),
        ("KubernetesClusterTag=a\nKubernetesClusterID=b", "keep one"),
        ("[ServiceOverride]\nService = ec2", "Region: is missing"),
    ] {
        let message = load(format!("[Global]\n{lines}")).unwrap_err().to_string();
        assert!(message.starts_with("cloud.conf, line 2: "), "{message}");
        assert!(message.contains(error), "{message}");
    }
    let twice = format!("{FILE}{}", FILE.replace("\"1\"", "\"2\""));
    assert!(load(twice).unwrap_err().0.contains("two ServiceOverride"));
}

#[test]
fn flags_outrank_the_file_and_the_file_the_environment() {
    let flags = Overrides {
        cluster_id: Some("flag".into()),
        vpc_id: Some(String::new()),
        endpoint: Some("http://127.0.0.1:1/".into()),
        ..Overrides::default()
    };
    let settings = load_with(flags, FILE, &[("AWS_REGION", "eu-west-1")]).unwrap();
    assert_eq!(settings.service_override(Service::Ec2, "us-west-2"), None);
    assert_eq!(settings.endpoint.unwrap(), "http://127.0.0.1:1");
    assert_eq!(settings.cluster_id.unwrap().value, "flag");
    assert_eq!(settings.vpc_id.unwrap().value, "vpc-0a");
    assert_eq!(settings.region.unwrap().value, "us-west-2");

    let env = [
        ("AWS_REGION", "eu-west-1"),
        ("AWS_DEFAULT_REGION", "eu-west-2"),
        ("profile", "eu-west-3"),
    ];
    for first in 0..env.len() {
        let settings = load_with(Overrides::default(), "", &env[first..]).unwrap();
        assert_eq!(settings.region.unwrap().value, env[first].1);
    }
}

#[test]
fn without_the_metadata_service_only_the_vpc_may_be_missing() {
    let load = |file| {
        let env = [("AWS_EC2_METADATA_DISABLED", "TRUE")];
        load_with(Overrides::default(), format!("[Global]\n{file}"), &env)
    };
    assert!(load("").unwrap_err().0.contains("Set AWS_REGION"));
    let error = load("Region = eu-west-1").unwrap_err();
    assert!(error.0.contains("Pass --cluster-id"));
    let settings = load("Region = eu-west-1\nKubernetesClusterTag = a").unwrap();
    assert_eq!(settings.warnings(), [NO_VPC]);
}

#[test]
fn no_secret_is_shown() {
    let keys = [
        ("AWS_ACCESS_KEY_ID", "SECRET"),
        ("AWS_SECRET_ACCESS_KEY", "SECRET"),
    ];
    let file = "[Global]\nSecretKey = SECRET";
    let settings = load_with(Overrides::default(), file, &keys).unwrap();
    let mut shown = format!("{settings} {settings:?}");
    for file in [
        FILE.replace("https://", "https://user:SECRET@"),
        FILE.replace(".example", ".example/?token=SECRET"),
        "[default]\naws_secret_access_key = SECRET".to_owned(),
    ] {
        shown += &load(file).unwrap_err().0;
    }
    assert!(!shown.contains("SECRET"), "{shown}");
}

/// Gets further into the parser than random bytes would.
fn damaged_file() -> impl Strategy<Value = Vec<u8>> {
    let syntax = prop::sample::select(b"[]\"\\=#;,\r\n \t\0".to_vec());
    let edit = (0..FILE.len(), prop_oneof![syntax, any::<u8>()], 0..3usize);
    prop::collection::vec(edit, 1..6).prop_map(|edits| {
        let mut file = FILE.as_bytes().to_vec();
        for (at, byte, removed) in edits {
            let end = (at + removed).min(file.len());
            file.splice(at.min(end)..end, [byte]);
        }
        file
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_bytes_give_settings_or_one_line_that_points_into_the_file(
        file in prop_oneof![4 => damaged_file(), 1 => any::<Vec<u8>>()],
    ) {
        if let Err(ConfigError(message)) = load(&file) {
            let rest = message.strip_prefix("cloud.conf, line ").unwrap();
            let line: usize = rest.split_once(':').unwrap().0.parse().unwrap();
            let breaks = file.iter().filter(|byte| b"\r\n".contains(byte)).count();
            prop_assert!((1..=breaks + 1).contains(&line), "{message}");
            prop_assert!(!message.contains(char::is_control), "{message}");
        }
    }

    #[test]
    fn any_text_survives_quoting(value in "[^\0\r\u{fffd}]*") {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let sections = gcfg::parse(&format!("[S]\nk = \"{quoted}\" # c")).unwrap();
        prop_assert_eq!(sections[0].entries[0].value.as_ref(), Some(&value));
    }
}

#[test]
fn a_topology_pattern_adds_to_the_default_types() {
    let given = Regex::new(r"(?i)^Z9\.").unwrap();
    let types = super::topology_types(Some(given)).unwrap();
    let asked = ["z9.large", "p5.48xlarge", "m5.large"].map(|kind| types.is_match(kind));
    assert_eq!(asked, [true, true, false]);
}

#[test]
fn the_keys_for_load_balancers_are_read_and_a_wrong_one_does_not_stop_the_provider() {
    let keys = "[Global]\nSubnetID = subnet-1\nElbSecurityGroup = sg-1\n\
        NLBSecurityGroupMode = Managed\nClusterServiceLoadBalancerHealthProbeMode = Shared\n\
        ClusterServiceSharedLoadBalancerHealthProbePort = 81\nKubernetesClusterTag = Prod\n";
    let expected = BalancingConfig {
        subnet: Some("subnet-1".into()),
        leave_node_groups: true,
        classic_group: Some("sg-1".into()),
        network_groups: true,
        shared_probe: Some((81, "/healthz".into())),
        legacy_tag: true,
        ..BalancingConfig::default()
    };
    assert_eq!(load(format!("{FILE}{keys}")).unwrap().balancing, expected);

    for (wrong, faults) in [
        ("[Global]\nNLBSecurityGroupMode = managed", (0, 1)),
        ("[Global]\nDisableSecurityGroupIngress = maybe", (1, 0)),
        (
            "[ServiceOverride \"2\"]\nService = Elastic Load Balancing",
            (1, 0),
        ),
    ] {
        let settings = load(format!("{FILE}{wrong}\n")).unwrap();
        let config = &settings.balancing;
        assert_eq!((config.faults.len(), config.network_faults.len()), faults);
        assert_eq!(settings.warnings.len(), 1, "{wrong}");
    }
}
