//! moto, an EC2 that others wrote, so that our simulator is not its own judge.

use std::env;

use anyhow::{Context, Result, ensure};
use bulkhead_ec2_sim::REGION;

use crate::{Launch, Port, Process, Tool, http_client};

pub struct Moto {
    _process: Process,
    port: Port,
}

impl Moto {
    pub async fn start() -> Result<Self> {
        let port = Port::reserve()?;
        let mut command = Tool::MotoPython.command()?;
        let number = port.address().port().to_string();
        command.args([
            "-m",
            "moto.server",
            "--host",
            "127.0.0.1",
            "--port",
            &number,
        ]);
        // The rest of the environment stays, because it may be what finds this Python's packages.
        for (name, _) in env::vars_os().filter(|(n, _)| n.to_string_lossy().starts_with("AWS_")) {
            command.env_remove(name);
        }
        command
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let process = Process::spawn_server(command)?;
        let address = port.address();
        let listening = async || Ok(tokio::net::TcpStream::connect(address).await.map(drop)?);
        process.wait_until_up(listening).await?;
        let moto = Self {
            _process: process,
            port,
        };
        // The first call loads moto's EC2, which takes longer than a provider would wait.
        moto.call("DescribeAvailabilityZones", &[]).await?;
        Ok(moto)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// A provider for the default cluster, in a VPC that the test has created.
    pub fn provider(&self, vpc_id: &str) -> Launch {
        Launch::provider_at(&self.url()).arg(format!("--vpc-id={vpc_id}"))
    }

    /// Sends one EC2 request, and returns the reply's XML.
    pub async fn call(&self, action: &str, params: &[(&str, &str)]) -> Result<String> {
        let mut form = reqwest::Url::parse(&self.url())?;
        let common = [("Action", action), ("Version", "2016-11-15")];
        form.query_pairs_mut()
            .extend_pairs(common)
            .extend_pairs(params);
        // moto reads the service and region from the signature, and checks nothing.
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential=LABKEY/20260101/{REGION}/ec2/aws4_request, \
             SignedHeaders=host, Signature=0"
        );
        let request = http_client()?.post(self.url()).timeout(crate::PATIENCE);
        let response = request
            .header("authorization", signature)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.query().unwrap_or_default().to_owned())
            .send()
            .await?;
        let (status, xml) = (response.status(), response.text().await?);
        ensure!(
            status.is_success(),
            "moto answered {action} with {status}: {xml}"
        );
        Ok(xml)
    }

    /// As `call`, returning the text of the reply's first `element`, such as `vpcId`.
    pub async fn call_for(
        &self,
        element: &str,
        action: &str,
        params: &[(&str, &str)],
    ) -> Result<String> {
        let xml = self.call(action, params).await?;
        let text = xml
            .split_once(&format!("<{element}>"))
            .and_then(|(_, on)| on.split_once('<'));
        Ok(text
            .with_context(|| format!("no <{element}> in {xml}"))?
            .0
            .to_owned())
    }
}
