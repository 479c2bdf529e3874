//! Jaeger 2 on loopback, and the traces that it holds.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Port, Process, Tool, eventually, http_client, scratch_dir};

pub struct Jaeger {
    process: Process,
    otlp_grpc: Port,
    otlp_http: Port,
    query: Port,
    storage: Port,
    _query_grpc: Port,
    _dir: TempDir,
}

/// Jaeger's web UI, served until this is dropped.
pub struct JaegerUi {
    url: String,
    _server: Option<(Process, [Port; 3])>,
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub id: String,
    /// In order of their start.
    pub spans: Vec<Span>,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub id: String,
    pub service: String,
    pub name: String,
    pub parent_id: Option<String>,
    /// The trace ID of each span that it links.
    pub linked_traces: Vec<String>,
    pub tags: BTreeMap<String, String>,
}

impl Jaeger {
    pub async fn start() -> Result<Self> {
        Self::start_on(Port::reserve()?).await
    }

    /// Takes OTLP over gRPC on this port, to which services may be sending already.
    pub async fn start_on(otlp_grpc: Port) -> Result<Self> {
        Self::start_with(otlp_grpc, None).await
    }

    /// Takes OTLP only over TLS, from holders of a certificate of `ca`. Its URLs still say `http`.
    pub async fn start_with_mutual_tls(ca: &crate::Authority) -> Result<Self> {
        let own = ca.server()?;
        let tls =
            json!({ "cert_file": own.cert, "key_file": own.key, "client_ca_file": ca.cert() });
        Self::start_with(Port::reserve()?, Some(tls)).await
    }

    async fn start_with(otlp_grpc: Port, tls: Option<Value>) -> Result<Self> {
        let reserve = Port::reserve;
        let (otlp_http, storage) = (reserve()?, reserve()?);
        let (query, query_grpc) = (reserve()?, reserve()?);
        let at = |port: &Port| json!({ "endpoint": port.to_string() });
        let receiver = |port: &Port| match &tls {
            Some(tls) => json!({ "endpoint": port.to_string(), "tls": tls }),
            None => at(port),
        };
        let protocols = json!({ "grpc": receiver(&otlp_grpc), "http": receiver(&otlp_http) });
        let config = json!({
            "receivers": { "otlp": { "protocols": protocols } },
            "exporters": { "jaeger_storage_exporter": { "trace_storage": "memory" } },
            "extensions": {
                "jaeger_storage": { "backends": { "memory": { "memory": { "max_traces": 100_000 } } } },
                "jaeger_query": {
                    "storage": { "traces": "memory" }, "http": at(&query), "grpc": at(&query_grpc),
                },
                "remote_storage": { "endpoint": storage.to_string(), "storage": "memory" },
            },
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query", "remote_storage"],
                "pipelines": {
                    "traces": { "receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"] },
                },
                "telemetry": { "metrics": { "level": "none" } },
            },
        });
        let dir = scratch_dir()?;
        let config_path = dir.path().join("jaeger.yaml");
        fs::write(&config_path, config.to_string())?;
        let mut command = Tool::Jaeger.command()?;
        command
            .arg("--config")
            .arg(config_path)
            .env_clear()
            .env("OTEL_TRACES_SAMPLER", "always_off");
        let process = Process::spawn_server(command)?;
        let jaeger = Self {
            process,
            otlp_grpc,
            otlp_http,
            query,
            storage,
            _query_grpc: query_grpc,
            _dir: dir,
        };
        let up = async || {
            tokio::net::TcpStream::connect(jaeger.otlp_grpc.address()).await?;
            get(&jaeger.query_url(), "/api/services", &[])
                .await
                .map(drop)
        };
        jaeger.process.wait_until_up(up).await?;
        Ok(jaeger)
    }

    pub fn otlp_grpc_url(&self) -> String {
        format!("http://{}", self.otlp_grpc)
    }

    pub fn otlp_http_url(&self) -> String {
        format!("http://{}", self.otlp_http)
    }

    pub fn query_url(&self) -> String {
        format!("http://{}", self.query)
    }

    pub async fn trace(&self, id: &str) -> Result<Trace> {
        get_trace(&self.query_url(), id).await
    }

    /// Up to 500 traces in which one span of `service` has all these tags.
    pub async fn traces(&self, service: &str, tags: &[(&str, &str)]) -> Result<Vec<Trace>> {
        let tags = json!(BTreeMap::from_iter(tags.iter().copied())).to_string();
        let query = [("service", service), ("tags", &tags), ("limit", "500")];
        let found = get(&self.query_url(), "/api/traces", &query).await?;
        Ok(items(&found["data"]).map(Trace::parse).collect())
    }

    /// Waits for one of `traces` to satisfy `complete`. Spans arrive piecemeal, so `complete`
    /// must ask for all that the test goes on to use.
    pub async fn wait_for_trace(
        &self,
        service: &str,
        tags: &[(&str, &str)],
        complete: impl Fn(&Trace) -> bool,
    ) -> Result<Trace> {
        eventually(
            &format!("a trace of {service} with tags {tags:?}"),
            async || {
                let traces = self.traces(service, tags).await?;
                traces
                    .iter()
                    .find(|trace| complete(trace))
                    .cloned()
                    .with_context(|| {
                        let outlines: Vec<_> = traces.iter().take(5).map(Trace::outline).collect();
                        format!(
                            "none of {} fits; among them:\n{}",
                            traces.len(),
                            outlines.join("\n")
                        )
                    })
            },
        )
        .await
    }

    /// Jaeger's own UI, or for a Jaeger built without one, `jaeger-query` over its storage.
    pub async fn ui(&self) -> Result<JaegerUi> {
        if serves_ui(&self.query_url()).await? {
            return Ok(JaegerUi {
                url: self.query_url(),
                _server: None,
            });
        }
        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let mut command = std::process::Command::new(Tool::JaegerQuery.ensure()?);
        command
            .env_clear()
            .env("SPAN_STORAGE_TYPE", "grpc-plugin")
            .env("JAEGER_DISABLED", "true");
        command.arg(format!("--grpc-storage.server={}", self.storage));
        for (name, port) in ["query.http-server", "query.grpc-server", "admin.http"]
            .iter()
            .zip(&ports)
        {
            command.arg(format!("--{name}.host-port={port}"));
        }
        let url = format!("http://{}", ports[0]);
        let process = Process::spawn_server(command)?;
        let up = async || {
            ensure!(serves_ui(&url).await?, "its first page is not Jaeger's UI");
            get(&url, "/api/services", &[]).await.map(drop)
        };
        process.wait_until_up(up).await?;
        Ok(JaegerUi {
            url,
            _server: Some((process, ports)),
        })
    }
}

impl JaegerUi {
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The trace's page, after checking that the UI can load the trace.
    pub async fn link(&self, trace: &Trace) -> Result<String> {
        get_trace(&self.url, &trace.id).await?;
        Ok(format!("{}/trace/{}", self.url, trace.id))
    }
}

impl Trace {
    fn parse(trace: &Value) -> Self {
        let mut spans: Vec<_> = items(&trace["spans"]).collect();
        spans.sort_by_key(|span| span["startTime"].as_u64());
        let parse_span = |span: &Value| {
            let references = || items(&span["references"]);
            let parent = references()
                .find(|to| to["refType"] == "CHILD_OF" && to["traceID"] == trace["traceID"]);
            let links = references().filter(|to| Some(*to) != parent);
            Span {
                id: text(&span["spanID"]),
                service: text(&trace["processes"][text(&span["processID"])]["serviceName"]),
                name: text(&span["operationName"]),
                parent_id: parent.map(|to| text(&to["spanID"])),
                linked_traces: links.map(|to| text(&to["traceID"])).collect(),
                tags: items(&span["tags"])
                    .map(|t| (text(&t["key"]), text(&t["value"])))
                    .collect(),
            }
        };
        Self {
            id: text(&trace["traceID"]),
            spans: spans.into_iter().map(parse_span).collect(),
        }
    }

    /// The first span of `service` whose name holds `name`.
    pub fn span(&self, service: &str, name: &str) -> Option<&Span> {
        self.spans
            .iter()
            .find(|span| span.service == service && span.name.contains(name))
    }

    pub fn has(&self, service: &str, name: &str) -> bool {
        self.span(service, name).is_some()
    }

    pub fn parent(&self, span: &Span) -> Option<&Span> {
        self.spans
            .iter()
            .find(|other| Some(&other.id) == span.parent_id.as_ref())
    }

    /// Its parent, that one's parent and so on.
    pub fn ancestors<'a>(&'a self, span: &Span) -> impl Iterator<Item = &'a Span> {
        std::iter::successors(self.parent(span), |span| self.parent(span))
    }

    /// One indented line for each span.
    pub fn outline(&self) -> String {
        let mut outline = String::new();
        let roots = self.spans.iter().filter(|span| self.parent(span).is_none());
        let mut stack: Vec<_> = roots.rev().map(|span| (0, span)).collect();
        while let Some((depth, span)) = stack.pop() {
            outline += &format!("{}{} [{}]\n", "  ".repeat(depth), span.name, span.service);
            let children = self
                .spans
                .iter()
                .filter(|s| s.parent_id.as_ref() == Some(&span.id));
            stack.extend(children.rev().map(|child| (depth + 1, child)));
        }
        outline
    }
}

async fn serves_ui(url: &str) -> Result<bool> {
    Ok(http_client()?
        .get(url)
        .send()
        .await?
        .text()
        .await?
        .contains("jaeger-ui-root"))
}

async fn get_trace(url: &str, id: &str) -> Result<Trace> {
    let found = get(url, &format!("/api/traces/{id}"), &[]).await?;
    items(&found["data"])
        .map(Trace::parse)
        .next()
        .with_context(|| format!("no trace {id}"))
}

async fn get(url: &str, path: &str, query: &[(&str, &str)]) -> Result<Value> {
    let response = http_client()?
        .get(format!("{url}{path}"))
        .query(query)
        .send()
        .await?;
    Ok(response.error_for_status()?.json().await?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
