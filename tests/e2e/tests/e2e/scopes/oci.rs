//! Two regions of one OCI tenancy.

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::oci::{Oci, ROUTE_TABLE, VCN};

use crate::ask::{Asker, by_id, by_name, refusal, route};

const FAR_TABLE: &str = "ocid1.routetable.oc1.iad.cluster";

#[tokio::test]
async fn a_second_region_has_its_own_instances_absences_and_tables() -> Result<()> {
    let (home, ashburn) = (Oci::start()?, Oci::start()?);
    let ours = home.launch();
    ashburn.with(|tenancy| {
        let table = tenancy.route_tables.remove(ROUTE_TABLE);
        (tenancy.route_tables).extend(table.map(|table| (FAR_TABLE.into(), table)));
    });
    let tables = format!("{ROUTE_TABLE}, {FAR_TABLE}");
    let flag = format!(
        "--scope=name=far,region=iad,vpc-id={VCN},endpoint={}",
        ashburn.url()
    );
    let launch = Launch::oci_provider(&home).file(
        "cloud.conf",
        home.cloud_config().replace(ROUTE_TABLE, &tables),
    );
    let with_role = format!("{flag},role-arn=arn:aws:iam::222222222222:role/a");
    let printed = refusal(launch.clone().arg(with_role)).await?;
    assert!(
        printed.contains("name=far: role-arn is for AWS"),
        "{printed}"
    );

    let provider = Asker::start(launch.arg(flag)).await?;
    let gone = || ["phx", "iad", "fra"].map(|key| by_id(format!("ocid1.instance.oc1.{key}.gone")));
    let expected = ["absent", "FailedPrecondition", "InvalidArgument"];
    assert_eq!(provider.verdicts(gone()).await, expected);
    let far = ashburn.launch_with(|it| it.id = it.id.replace(".phx.", ".iad."));
    assert_eq!(provider.verdicts(gone()).await[1], "absent");
    assert_eq!(provider.found(by_id(&far.id)).await?.scope, "far");
    let twins = provider.unknown(by_name(ours.host_label())).await?;
    assert!(twins.to_string().contains("in scope far"), "{twins}");

    let wanted = vec![
        route("10.244.1.0/24", &ours.id),
        route("10.244.2.0/24", &far.id),
    ];
    let results = provider.sync_routes(wanted).await?;
    assert!(results.iter().all(|it| it.error.is_none()), "{results:?}");
    let far_routes = ashburn.with(|tenancy| tenancy.route_tables[FAR_TABLE].targets());
    assert!(home.routes().keys().eq(["0.0.0.0/0", "10.244.1.0/24"]));
    assert!(far_routes.keys().eq(["0.0.0.0/0", "10.244.2.0/24"]));
    Ok(())
}
