//! The client against real servers, in real time.

use std::{fs, time::Duration};

use anyhow::{Result, anyhow, ensure};
use bulkhead_lab::{Valkey, eventually, scratch_dir};
use bulkhead_provider_core::budget::{Ask, Lender, LoanRequest, Shares};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{Store, StoreSettings};

const CAPACITY: f64 = 100.0;

async fn connected(url: &str) -> Result<Store> {
    let mut store = Store::new(StoreSettings::new(url, None, None)?);
    store.try_connect().await?;
    Ok(store)
}

async fn borrow(store: &mut Store, tokens: f64) -> Result<f64> {
    let request = LoanRequest {
        pool: "pool".into(),
        cluster: "cluster".into(),
        shares: Shares::default(),
        asks: vec![Ask {
            bucket: "Read".into(),
            capacity: CAPACITY,
            rate: 1000.0,
            tokens,
            throttled: false,
        }],
    };
    let reply = store.lend(&request).await.map_err(|error| anyhow!(error))?;
    Ok(reply.granted["Read"])
}

/// Leaves the bucket full, and stored as full.
async fn fill(store: &mut Store) -> Result<()> {
    borrow(store, 0.0).await?;
    tokio::time::sleep(Duration::from_millis(150)).await;
    borrow(store, 0.0).await.map(drop)
}

#[tokio::test]
async fn a_new_pool_and_one_restored_from_disk_start_empty() -> Result<()> {
    let valkey = Valkey::start().await?;
    let mut store = connected(&valkey.url()).await?;
    assert_eq!(borrow(&mut store, 500.0).await?, 0.0);
    fill(&mut store).await?;
    valkey.run("SAVE").await?;
    assert_eq!(borrow(&mut store, 500.0).await?, CAPACITY);

    valkey.restart().await?;
    valkey
        .run("RENAME bulkhead:pool:pool bulkhead:pool:pool")
        .await?;
    assert!(borrow(&mut store, 500.0).await.is_err());
    store.try_connect().await?;
    assert_eq!(borrow(&mut store, 500.0).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_replica_lends_nothing_and_starts_empty_once_promoted() -> Result<()> {
    let (primary, replica) = tokio::try_join!(Valkey::start(), Valkey::start())?;
    let follow = format!("REPLICAOF 127.0.0.1 {}", primary.address().port());
    replica.run(&follow).await?;
    primary.run("SET marker 1\nWAIT 1 30000").await?;
    let mut store = connected(&primary.url()).await?;
    fill(&mut store).await?;
    primary.run("SET marker 2\nWAIT 1 30000").await?;
    let refusal = borrow(&mut connected(&replica.url()).await?, 500.0).await;
    let refusal = refusal.unwrap_err().to_string();
    assert!(refusal.contains("read only replica"), "{refusal}");

    replica.run("REPLICAOF NO ONE").await?;
    replica
        .run("RENAME bulkhead:pool:pool bulkhead:pool:pool")
        .await?;
    // The write that the failover loses.
    assert_eq!(borrow(&mut store, 500.0).await?, CAPACITY);
    let mut store = connected(&replica.url()).await?;
    assert_eq!(borrow(&mut store, 500.0).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_store_that_cannot_keep_the_pool_lends_nothing_and_says_why() -> Result<()> {
    let valkey = Valkey::start().await?;
    for (harm, cure, cause) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM"),
        (
            "ACL SETUSER default -info",
            "ACL SETUSER default +info",
            "'info'",
        ),
        (
            "FLUSHALL\nLPUSH bulkhead:pool:pool other",
            "FLUSHALL",
            "WRONGTYPE",
        ),
    ] {
        let mut store = connected(&valkey.url()).await?;
        fill(&mut store).await?;
        valkey.run(harm).await?;
        let refusal = borrow(&mut store, 1.0).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
        valkey.run(cure).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_documented_user_suffices_and_a_new_password_is_picked_up() -> Result<()> {
    let (valkey, dir) = (Valkey::start().await?, scratch_dir()?);
    let manual = fs::read_to_string(bulkhead_lab::workspace_root().join("docs/budget-pool.md"))?;
    let rule = manual.lines().find(|line| line.starts_with("ACL SETUSER"));
    valkey
        .run(&rule.unwrap().replace("PASSWORD", "second"))
        .await?;
    let file = dir.path().join("password");
    fs::write(&file, "first")?;
    let url = format!("redis://bulkhead@{}/3", valkey.address());
    let mut store = Store::new(StoreSettings::new(&url, Some(file.clone()), None)?);
    let refusal = store.connect().await.unwrap_err();
    assert!(refusal.contains("WRONGPASS"), "{refusal}");

    fs::write(&file, "second")?;
    store.try_connect().await?;
    eventually("a token", async || {
        ensure!(borrow(&mut store, 1.0).await? == 1.0, "not yet");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn nonsense_is_a_short_error_on_one_line_without_the_password() -> Result<()> {
    let dir = scratch_dir()?;
    let file = dir.path().join("password");
    fs::write(&file, "hunter2")?;
    let long = format!("-ERR you said hunter2 \u{1b}[2J{}\r\n", "x".repeat(5000));
    for answer in [
        "HTTP/1.1 400 Bad Request\r\n\r\n",
        ":7\r\n",
        "$2\r\n{}\r\n",
        &long,
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("redis://{}", listener.local_addr()?);
        let serve = async {
            let (mut stream, _) = listener.accept().await?;
            for reply in ["+OK\r\n", answer] {
                ensure!(stream.read(&mut [0; 4096]).await? > 0, "no request");
                stream.write_all(reply.as_bytes()).await?;
            }
            Ok(stream)
        };
        let ask = async {
            let mut store = Store::new(StoreSettings::new(&url, Some(file.clone()), None)?);
            store.try_connect().await?;
            anyhow::Ok(borrow(&mut store, 1.0).await.unwrap_err().to_string())
        };
        let (_stream, error) = tokio::try_join!(serve, ask)?;
        assert!(!error.contains("hunter2") && error.len() <= 300, "{error}");
        assert!(!error.contains(char::is_control), "{error:?}");
    }
    Ok(())
}
