//! The controller and `bulkheadctl` use a proxy for the API server exactly when kubectl does.

use std::{
    fs,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use bulkhead_lab::{Lab, Launch, TestNode, Tool};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// `user:pass@word`, as a URL and a header have it.
const USER: &str = "user:pass%40word";
const BASIC: &str = "Basic dXNlcjpwYXNzQHdvcmQ=";

/// The head of each CONNECT request.
type Heads = Arc<Mutex<Vec<String>>>;

/// Joins every tunnel to `server`, whatever it asks for.
async fn start_proxy(server: SocketAddr) -> Result<(SocketAddr, Heads)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let started = (listener.local_addr()?, Heads::default());
    let heads = started.1.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(client, server, heads.clone()));
        }
    });
    Ok(started)
}

async fn tunnel(client: TcpStream, server: SocketAddr, heads: Heads) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    heads.lock().unwrap().push(head);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}

#[tokio::test]
async fn both_clients_choose_the_proxy_as_kubectl_does() -> Result<()> {
    let lab = Lab::start().await?;
    let node = TestNode::named("simulated").provider_id("kwok:simulated");
    lab.cluster.create(node).await?;
    let provider = lab.provider().start().await?;
    let kubectl = Tool::Kubectl.path()?;
    let admin: Value = serde_json::from_slice(&fs::read(lab.cluster.admin().kubeconfig())?)?;
    // 0.0.0.0 reaches this machine's loopback, and no client takes it for that.
    let (local, remote) = ("127.0.0.1", "0.0.0.0");
    for (host, no_proxy, in_kubeconfig, proxied) in [
        (remote, "", false, true),
        (remote, "corp.example,,0.0.0.0/8,", false, false),
        (local, "", false, false),
        (local, "127.0.0.1", true, true),
    ] {
        let (proxy, heads) = start_proxy(lab.cluster.address()).await?;
        let mut kubeconfig = admin.clone();
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        cluster["server"] = json!(format!("https://{host}:{}", lab.cluster.address().port()));
        cluster["tls-server-name"] = json!("localhost");
        if in_kubeconfig {
            cluster["proxy-url"] = json!(format!("http://{USER}@{proxy}"));
        }
        let configured = |launch: Launch| {
            (launch.file("kubeconfig", kubeconfig.to_string()))
                .arg("--kubeconfig={dir}/kubeconfig")
                .env("HTTPS_PROXY", format!("{USER}@{proxy}"))
                .env("NO_PROXY", no_proxy)
        };
        let check = |client: &str| {
            let heads = std::mem::take(&mut *heads.lock().unwrap());
            let case = format!("{client} to {host} with NO_PROXY={no_proxy}: {heads:?}");
            assert_eq!(!heads.is_empty(), proxied, "{case}");
            assert!(heads.iter().all(|head| head.contains(BASIC)), "{case}");
        };

        let get = Launch::bare(kubectl.to_str().unwrap()).args(["get", "--raw=/version"]);
        configured(get).run().await?.success()?;
        check("kubectl");

        let endpoint = format!("--provider-endpoint={}", provider.endpoint());
        let explain = Launch::bare("bulkheadctl").args(["explain", "simulated", &endpoint]);
        configured(explain).run().await?.success()?;
        check("bulkheadctl");

        let controller = configured(Launch::controller(&lab.cluster, &provider));
        let controller = controller.start().await?;
        controller.wait_until_ready().await?;
        check("the controller");
        assert!(!controller.log().contains(USER));
    }
    Ok(())
}
