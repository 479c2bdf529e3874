use std::fs;

use serde_json::{from_value, json};
use tokio::time::sleep;

use super::*;

/// While the file `hold` exists it waits, for 10 s at most. Then it adds a line to `runs`.
const PLUGIN: &str = r#"
cd "$0"
for _ in $(seq 200); do [ -e hold ] && sleep 0.05; done
echo >> runs
echo '{"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": "t"}}'
"#;

#[tokio::test]
async fn a_slow_exec_plugin_holds_up_no_request_after_a_reconnect() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let dir = tempfile::tempdir().unwrap();
    let runs = || fs::read(dir.path().join("runs")).unwrap().len();
    let mut config = Config::new("http://127.0.0.1".parse().unwrap());
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/sh",
        "args": ["-c", PLUGIN, dir.path()],
        "interactiveMode": "Never",
    });
    config.auth_info.exec = Some(from_value(exec).unwrap());
    let api = ApiServer::new(&Connector::to(config), Retries::Off).unwrap();
    let for_one_client = runs();

    fs::write(dir.path().join("hold"), "").unwrap();
    for _ in 0..3 {
        api.reconnect();
        api.client();
    }
    assert_eq!(runs(), for_one_client);

    fs::remove_file(dir.path().join("hold")).unwrap();
    while api.current.lock().being_replaced {
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(runs(), 2 * for_one_client);
}
