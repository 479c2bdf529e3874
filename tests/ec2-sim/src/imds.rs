//! A stand-in for one instance's metadata service, and for the container endpoint.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use crate::server::Server;
use crate::{ACCOUNT, CONTAINER_ACCESS_KEY, INSTANCE_ACCESS_KEY, Instance};

const TOKEN: &str = "imds-session-token";
const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";
const MAC: &str = "02:00:00:00:00:01";
const CONTAINER_PATH: &str = "/v1/credentials";

/// What becomes of a request for an IMDSv2 token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tokens {
    /// It is granted, and nothing is served without one.
    Required,
    /// It gets this status, from a service that speaks only version 1.
    Refused(u16),
    /// Its reply never arrives, as beyond the hop limit. Version 1 works.
    Lost,
}

struct Metadata {
    tokens: Tokens,
    pages: BTreeMap<String, String>,
    requests: Vec<String>,
}

/// Point `AWS_EC2_METADATA_SERVICE_ENDPOINT` at [`Imds::url`]. It stops when dropped.
pub struct Imds {
    metadata: Arc<Mutex<Metadata>>,
    server: Server,
}

impl Imds {
    pub fn start(instance: &Instance) -> io::Result<Self> {
        let metadata = Arc::new(Mutex::new(Metadata {
            tokens: Tokens::Required,
            pages: pages(instance),
            requests: vec![],
        }));
        let server = Server::start(Router::new().fallback(serve).with_state(metadata.clone()))?;
        Ok(Self { metadata, server })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// For `AWS_CONTAINER_CREDENTIALS_FULL_URI`.
    pub fn container_url(&self) -> String {
        self.url() + CONTAINER_PATH
    }

    pub fn set_tokens(&self, tokens: Tokens) {
        self.metadata.lock().tokens = tokens;
    }

    /// Each request so far, as in `GET /latest/meta-data/instance-id`.
    pub fn requests(&self) -> Vec<String> {
        self.metadata.lock().requests.clone()
    }

    /// Changes the page at `path`, such as `/latest/meta-data/mac`, or with `None` removes it.
    pub fn set(&self, path: &str, page: Option<&str>) {
        let pages = &mut self.metadata.lock().pages;
        match page {
            Some(page) => pages.insert(path.into(), page.into()),
            None => pages.remove(path),
        };
    }
}

fn credentials(access_key: &str) -> String {
    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(21_600));
    format!(
        r#"{{"Code":"Success","Type":"AWS-HMAC","AccessKeyId":"{access_key}","SecretAccessKey":"instance-secret","Token":"instance-token","Expiration":"{expiry}"}}"#
    )
}

fn pages(instance: &Instance) -> BTreeMap<String, String> {
    let Instance {
        id,
        region,
        zone,
        instance_type,
        ..
    } = instance;
    let credentials = credentials(INSTANCE_ACCESS_KEY);
    let identity = format!(
        r#"{{"accountId":"{ACCOUNT}","availabilityZone":"{zone}","instanceId":"{id}","instanceType":"{instance_type}","region":"{region}"}}"#
    );
    let interface = format!("meta-data/network/interfaces/macs/{MAC}");
    let pages: [(&str, &str); 12] = [
        ("dynamic/instance-identity/document", &identity),
        ("meta-data/iam/security-credentials", "node-role"),
        ("meta-data/iam/security-credentials/node-role", &credentials),
        ("meta-data/instance-id", id),
        ("meta-data/instance-type", instance_type),
        ("meta-data/local-hostname", &instance.private_dns_name),
        ("meta-data/mac", MAC),
        ("meta-data/network/interfaces/macs", &format!("{MAC}/")),
        (&format!("{interface}/subnet-id"), &instance.subnet_id),
        (&format!("{interface}/vpc-id"), &instance.vpc_id),
        ("meta-data/placement/availability-zone", zone),
        ("meta-data/placement/region", region),
    ];
    pages
        .iter()
        .map(|(path, page)| (format!("/latest/{path}"), (*page).to_owned()))
        .collect()
}

async fn serve(
    State(metadata): State<Arc<Mutex<Metadata>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let tokens = {
        let mut metadata = metadata.lock();
        metadata.requests.push(format!("{method} {}", uri.path()));
        metadata.tokens
    };
    if uri.path() == CONTAINER_PATH {
        return credentials(CONTAINER_ACCESS_KEY).into_response();
    }
    if method == Method::PUT && uri.path() == "/latest/api/token" {
        return match (tokens, headers.get(TTL_HEADER)) {
            (Tokens::Required, Some(ttl)) => ([(TTL_HEADER, ttl.clone())], TOKEN).into_response(),
            (Tokens::Required, None) => StatusCode::BAD_REQUEST.into_response(),
            (Tokens::Refused(status), _) => StatusCode::from_u16(status)
                .unwrap_or(StatusCode::FORBIDDEN)
                .into_response(),
            (Tokens::Lost, _) => std::future::pending().await,
        };
    }
    let token = headers.get("x-aws-ec2-metadata-token");
    if tokens == Tokens::Required && token.is_none_or(|token| token != TOKEN) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    match metadata.lock().pages.get(uri.path().trim_end_matches('/')) {
        Some(page) => page.clone().into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
