//! The client against a scripted provider on real sockets.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bulkhead_proto::{
    CLIENT_ID_HEADER, MAX_BATCH, status_with_retry,
    v1::{
        instance_result::Outcome,
        instance_service_server::{InstanceService, InstanceServiceServer},
        *,
    },
};
use parking_lot::Mutex;
use tokio::{net::UnixListener, sync::oneshot, task::JoinHandle, time::Instant};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Code, Request, Response, Status, codegen::BoxStream};

use crate::{Client, Error, Lookup, ProviderArgs};

const PAUSE: Duration = Duration::from_millis(100);

/// Answers as the Node's name tells it to, and notes when it was asked.
#[derive(Clone, Default)]
struct Scripted(Arc<Mutex<Vec<Instant>>>);

fn answer(name: &str, earlier_calls: usize) -> Result<GetInstanceResponse, Status> {
    let busy = |delay| Err(status_with_retry(Code::ResourceExhausted, "busy", delay));
    match name {
        "absent" => Err(Status::not_found("absent")),
        "outage" => Err(Status::unavailable("the cloud\nis down")),
        "empty" => Ok(GetInstanceResponse::default()),
        "busy" if earlier_calls == 0 => busy(PAUSE),
        "swamped" => busy(Duration::from_secs(3600)),
        _ => Ok(GetInstanceResponse {
            instance: Some(Instance {
                id: name.into(),
                ..Instance::default()
            }),
            ..GetInstanceResponse::default()
        }),
    }
}

#[tonic::async_trait]
impl InstanceService for Scripted {
    async fn get_instance(
        &self,
        request: Request<GetInstanceRequest>,
    ) -> Result<Response<GetInstanceResponse>, Status> {
        assert_eq!(request.metadata().get(CLIENT_ID_HEADER).unwrap(), "test");
        assert!(request.metadata().contains_key("grpc-timeout"));
        let earlier_calls = self.0.lock().len();
        self.0.lock().push(Instant::now());
        if request.get_ref().node_name == "slow" {
            std::future::pending::<()>().await;
        }
        answer(&request.get_ref().node_name, earlier_calls).map(Response::new)
    }

    async fn batch_get_instances(
        &self,
        request: Request<BatchGetInstancesRequest>,
    ) -> Result<Response<BatchGetInstancesResponse>, Status> {
        let queries = request.into_inner().queries;
        if queries.len() > MAX_BATCH || queries[0].node_name == "absent" {
            return Err(Status::not_found("the whole call"));
        }
        let result = |query: &InstanceQuery| InstanceResult {
            outcome: Some(match answer(&query.node_name, 0) {
                Ok(found) => Outcome::Found(found),
                Err(status) => Outcome::Error(status.into()),
            }),
        };
        let results = queries.iter().map(result).collect();
        Ok(Response::new(BatchGetInstancesResponse { results }))
    }

    /// Knows no filter on its second page, as an older replica would not.
    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Result<Response<ListInstancesResponse>, Status> {
        let request = request.into_inner();
        let is_first = request.page_token.is_empty();
        Ok(Response::new(ListInstancesResponse {
            next_page_token: if is_first { "next" } else { "" }.into(),
            applied_filter: request.filter.filter(|_| is_first),
            ..ListInstancesResponse::default()
        }))
    }

    /// Knows only a filter's zones.
    async fn watch_instances(
        &self,
        request: Request<WatchInstancesRequest>,
    ) -> Result<Response<BoxStream<WatchInstancesResponse>>, Status> {
        let known = |filter: InstanceFilter| InstanceFilter {
            zones: filter.zones,
            ..InstanceFilter::default()
        };
        let first = WatchInstancesResponse {
            applied_filter: request.into_inner().filter.map(known),
            ..WatchInstancesResponse::default()
        };
        let messages = [first, WatchInstancesResponse::default()].map(Ok);
        Ok(Response::new(Box::pin(tokio_stream::iter(messages))))
    }
}

struct Server {
    script: Scripted,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl Server {
    fn start(path: &Path) -> Self {
        let _ = std::fs::remove_file(path);
        let incoming = UnixListenerStream::new(UnixListener::bind(path).unwrap());
        let script = Scripted::default();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(
            tonic::transport::Server::builder()
                .add_service(InstanceServiceServer::new(script.clone()))
                .serve_with_incoming_shutdown(incoming, async { stopped.await.unwrap_or(()) }),
        );
        Self { script, stop, task }
    }

    async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }

    fn calls(&self) -> Vec<Instant> {
        self.script.0.lock().clone()
    }
}

fn client<const N: usize>() -> (tempfile::TempDir, [PathBuf; N], Client) {
    let folder = tempfile::tempdir().unwrap();
    let paths = std::array::from_fn(|index| folder.path().join(index.to_string()));
    let endpoint = |path: &PathBuf| format!("unix:{}", path.display());
    let args = ProviderArgs {
        provider_endpoint: paths.iter().map(endpoint).collect(),
        ..ProviderArgs::default()
    };
    (folder, paths, Client::new(&args, "test").unwrap())
}

async fn ask(client: &Client, name: &str) -> Lookup {
    let request = GetInstanceRequest {
        node_name: name.into(),
        ..GetInstanceRequest::default()
    };
    client.get_instance(request).await
}

async fn failure(client: &Client, name: &str) -> Error {
    match ask(client, name).await {
        Lookup::Unknown(error) => error,
        other => panic!("{other:?}"),
    }
}

fn summary(lookup: &Lookup) -> &str {
    match lookup {
        Lookup::Found(found) => &found.instance.id,
        Lookup::Absent => "(absent)",
        Lookup::Unknown(_) => "(unknown)",
    }
}

#[tokio::test]
async fn a_cloud_outage_is_not_an_unreachable_provider() {
    let (_folder, [path], client) = client();
    let error = failure(&client, "a").await;
    assert!(matches!(error, Error::Unreachable(_)), "{error}");
    assert!(error.to_string().contains(path.to_str().unwrap()));

    let _server = Server::start(&path);
    let error = failure(&client, "outage").await;
    assert!(!error.is_disconnected());
    assert_eq!(
        error.to_string(),
        r"the provider answered Unavailable: the cloud\nis down"
    );
    assert_eq!(summary(&ask(&client, "absent").await), "(absent)");
    assert_eq!(summary(&ask(&client, "empty").await), "(unknown)");
    let hurried = client.with_timeout(PAUSE);
    assert!(matches!(
        failure(&hurried, "slow").await,
        Error::TimedOut(_)
    ));
}

#[tokio::test]
async fn calls_outlive_a_restart_and_fail_over() {
    let (_folder, [first, second], client) = client();
    let (server, spare) = (Server::start(&first), Server::start(&second));
    assert_eq!(summary(&ask(&client, "a").await), "a");
    assert_eq!(summary(&ask(&client, "absent").await), "(absent)");
    assert_eq!(client.epoch(), 1);
    server.stop().await;
    let server = Server::start(&first);
    assert_eq!(summary(&ask(&client, "b").await), "b");
    assert_eq!(client.epoch(), 2);
    assert!(spare.calls().is_empty());

    server.stop().await;
    assert_eq!(summary(&ask(&client, "c").await), "c");
    assert_eq!(client.epoch(), 3);
    assert!(client.endpoint().ends_with(second.to_str().unwrap()));

    spare.stop().await;
    let text = failure(&client, "d").await.to_string();
    assert_eq!(text.matches("unix:").count(), 2, "{text}");
}

#[tokio::test]
async fn an_outage_is_not_repeated_elsewhere_but_the_next_call_moves() {
    let (_folder, paths, client) = client::<2>();
    let servers = paths.map(|path| Server::start(&path));
    failure(&client, "outage").await;
    assert!(servers[1].calls().is_empty());
    assert_eq!(summary(&ask(&client, "a").await), "a");
    assert_eq!(servers[1].calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_provider_is_noticed_before_the_deadline() {
    let (_folder, [path], client) = client();
    let _never_accepts = UnixListener::bind(path).unwrap();
    let error = failure(&client, "a").await;
    assert!(matches!(error, Error::Unreachable(_)), "{error}");
}

#[tokio::test]
async fn retry_info_is_obeyed_within_the_deadline() {
    let (_folder, [path], client) = client();
    let server = Server::start(&path);
    assert_eq!(summary(&ask(&client, "busy").await), "busy");
    let calls = server.calls();
    assert!(calls[1] - calls[0] >= PAUSE);

    let error = failure(&client, "swamped").await;
    assert_eq!(error.retry_after(), Some(Duration::from_secs(3600)));
    assert_eq!(server.calls().len(), 3);
}

#[tokio::test]
async fn a_long_batch_is_split_and_a_failed_call_is_never_absence() {
    let (_folder, [path], client) = client();
    let _server = Server::start(&path);
    let mut names: Vec<String> = (0..2002).map(|index| index.to_string()).collect();
    let mut expected = names.clone();
    for (index, name, answer) in [
        (1, "absent", "(absent)"),
        (1500, "outage", "(unknown)"),
        (2000, "absent", "(unknown)"),
        (2001, "a", "(unknown)"),
    ] {
        (names[index], expected[index]) = (name.into(), answer.into());
    }
    let query = |node_name| InstanceQuery {
        node_name,
        ..InstanceQuery::default()
    };
    let request = BatchGetInstancesRequest {
        queries: names.into_iter().map(query).collect(),
        ..BatchGetInstancesRequest::default()
    };
    let lookups = tokio::spawn(async move { client.batch_get_instances(request).await });
    let lookups = lookups.await.unwrap();
    assert_eq!(lookups.iter().map(summary).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn an_answer_that_ignored_some_of_the_filter_is_an_error() {
    let (_folder, [path], client) = client();
    let _server = Server::start(&path);
    let mut filter = InstanceFilter::default();
    let list = |filter: &InstanceFilter| ListInstancesRequest {
        filter: Some(filter.clone()),
        ..ListInstancesRequest::default()
    };
    let watch = async |filter: &InstanceFilter| {
        let filter = Some(filter.clone());
        let events = client.watch_instances_with(WatchInstancesRequest { filter });
        let mut events = events.await.unwrap();
        let both = [events.next().await, events.next().await];
        both.map(|message| message.map(|it| it.is_some()).map_err(|error| error.code()))
    };
    assert!(client.list_all_instances(list(&filter)).await.is_ok());

    filter.zones.push("a".into());
    assert!(client.list_instances(list(&filter)).await.is_ok());
    let error = client.list_all_instances(list(&filter)).await.unwrap_err();
    assert_eq!(error.code(), Code::Unimplemented);
    assert_eq!(watch(&filter).await, [Ok(true); 2]);

    filter.scopes.push("east".into());
    assert_eq!(watch(&filter).await, [Err(Code::Unimplemented); 2]);
}
