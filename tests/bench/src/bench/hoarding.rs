//! One client makes a fresh provider hold as much memory as it can, in each way that it has.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::hoard::{self, BATCH_GET, HEALTH_CHECK, LIST, UnreadReply};
use bulkhead_lab::{Authority, Launch, Service, ec2::Ec2};
use bulkhead_proto::v1::ListInstancesRequest;
use bulkhead_proto::v1::instance_service_client::InstanceServiceClient;
use tokio::task::JoinSet;
use tonic::codegen::Bytes;
use tonic::transport::{Channel, Endpoint};

use super::report::{Figure, Target};

const MIB: usize = 1 << 20;
/// How long the provider gets to take in what is sent.
const HOLD_FOR: Duration = Duration::from_secs(8);

pub async fn run() -> Result<Vec<Figure>> {
    let (ec2, ca) = (Ec2::start()?, Authority::new("ours")?);
    hoard::launch_large_instances(&ec2);
    let mut figures = Vec::new();

    let mut hoarder = Hoarder::of(hoard::provider_with_tls(&ec2, &ca)?).await?;
    let stranger = hoard::connect_as(&hoarder.provider, &ca, "intruder").await?;
    hoarder.withhold(&stranger, 200, HEALTH_CHECK, 4 * MIB);
    figures.push(
        hoarder
            .peak("200 unfinished health checks of 4 MiB")
            .await?,
    );

    let mut hoarder = Hoarder::of(hoard::provider_with_tls(&ec2, &ca)?).await?;
    for _ in 0..2 {
        hoarder.ask_for_pages(
            &hoard::connect_as(&hoarder.provider, &ca, "dashboard").await?,
            1000,
        );
    }
    figures.push(hoarder.peak("2,000 unread pages").await?);

    let mut hoarder = Hoarder::of(Launch::provider(&ec2).tcp()).await?;
    for _ in 0..500 {
        let channel = connect(format!("http://{}", hoarder.provider.tcp_address())).await?;
        hoarder.withhold(&channel, 100, BATCH_GET, 1024);
    }
    figures.push(
        hoarder
            .peak("500 loopback connections with 100 unfinished calls each")
            .await?,
    );

    let mut hoarder = Hoarder::of(Launch::provider(&ec2)).await?;
    for _ in 0..20 {
        hoarder.withhold(
            &connect(hoarder.provider.endpoint()).await?,
            20,
            BATCH_GET,
            2 * MIB,
        );
    }
    figures.push(
        hoarder
            .peak("400 unfinished requests of 2 MiB on the socket")
            .await?,
    );
    Ok(figures)
}

async fn connect(endpoint: String) -> Result<Channel> {
    Ok(Endpoint::from_shared(endpoint)?.connect().await?)
}

struct Hoarder {
    provider: Service,
    writer: InstanceServiceClient<Channel>,
    /// A reply stays unread in here.
    calls: JoinSet<Option<UnreadReply>>,
}

impl Hoarder {
    async fn of(launch: Launch) -> Result<Self> {
        let provider = launch.start().await?;
        Ok(Self {
            writer: InstanceServiceClient::connect(provider.endpoint()).await?,
            provider,
            calls: JoinSet::new(),
        })
    }

    fn withhold(&mut self, channel: &Channel, calls: usize, path: &'static str, length: usize) {
        for _ in 0..calls {
            let call = hoard::withhold_last_byte(channel.clone(), path, length);
            self.calls.spawn(async {
                call.await;
                None
            });
        }
    }

    fn ask_for_pages(&mut self, channel: &Channel, pages: usize) {
        for _ in 0..pages {
            let call = hoard::leave_unread(channel.clone(), LIST, Bytes::new());
            self.calls.spawn(async { call.await.ok() });
        }
    }

    /// Fails unless a writer is still served.
    async fn peak(mut self, cause: &str) -> Result<Figure> {
        tokio::time::sleep(HOLD_FOR).await;
        let page = self
            .writer
            .list_instances(ListInstancesRequest::default())
            .await?;
        ensure!(
            !page.get_ref().instances.is_empty(),
            "the writer got an empty page"
        );
        let peak = self.provider.usage()?.peak_resident_bytes;
        let name = format!("peak memory under {cause}, MiB");
        Ok(Figure::mebibytes(&name, peak).target(Target::Under(256.0)))
    }
}
