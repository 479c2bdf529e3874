//! Calls that make a provider hold memory: requests that never end, and replies left unread.

use std::{convert::Infallible, fs};

use anyhow::Result;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::{
    Status,
    body::Body,
    codegen::{Bytes, http},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tower::ServiceExt;

use crate::{
    Authority, Launch, Service,
    ec2::{Ec2, Instance},
};

pub const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
pub const BATCH_GET: &str = "/bulkhead.v1.InstanceService/BatchGetInstances";
pub const LIST: &str = "/bulkhead.v1.InstanceService/ListInstances";

/// A reply of which only the headers were read. Dropping it cancels the call.
pub type UnreadReply = http::Response<Body>;

/// Twenty instances with long tags, which make a page of about 230 KiB.
pub fn launch_large_instances(ec2: &Ec2) -> Vec<Instance> {
    let tag = |instance: &mut Instance| {
        (0..45).for_each(|key| instance.tag(format!("k{key}"), "v".repeat(250)));
    };
    (0..20).map(|_| ec2.launch_with(tag)).collect()
}

/// A provider that also serves mutual TLS, to the writer `controller` and the readers
/// `dashboard` and `autoscaler`.
pub fn provider_with_tls(ec2: &Ec2, ca: &Authority) -> Result<Launch> {
    let server = ca.server()?;
    Ok(Launch::provider(ec2)
        .file("tls.crt", fs::read(server.cert)?)
        .file("tls.key", fs::read(server.key)?)
        .file("ca.crt", fs::read(ca.cert())?)
        .args(["--tls-listen={tcp}", "--tls-client-ca={dir}/ca.crt"])
        .args(["--tls-cert={dir}/tls.crt", "--tls-key={dir}/tls.key"])
        .args([
            "--writer=controller",
            "--reader=dashboard",
            "--reader=autoscaler",
        ]))
}

pub async fn connect_as(provider: &Service, ca: &Authority, name: &str) -> Result<Channel> {
    let client = ca.client(name)?;
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(fs::read(ca.cert())?))
        .identity(Identity::from_pem(
            fs::read(client.cert)?,
            fs::read(client.key)?,
        ));
    let endpoint = Endpoint::from_shared(format!("https://{}", provider.tcp_address()))?;
    Ok(endpoint.tls_config(tls)?.connect().await?)
}

/// Sends all but the last byte of a message of `length` bytes. Ends only if that is refused.
pub async fn withhold_last_byte(channel: Channel, path: &str, length: usize) -> Status {
    static ZEROS: [u8; 4 << 20] = [0; 4 << 20];
    let pieces = [prefix(length), Bytes::from_static(&ZEROS[..length - 1])];
    let frames = stream::iter(pieces.map(Frame::data)).chain(stream::pending());
    let body = Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
    let answered = |_| Status::unknown("half a request was answered");
    send(channel, path, body)
        .await
        .map_or_else(|refusal| refusal, answered)
}

/// Sends an encoded message, and reads none of the reply.
pub async fn leave_unread(
    channel: Channel,
    path: &str,
    message: Bytes,
) -> Result<UnreadReply, Status> {
    let frames = stream::iter([prefix(message.len()), message].map(Frame::data));
    send(
        channel,
        path,
        Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))),
    )
    .await
}

fn prefix(length: usize) -> Bytes {
    [&[0], &(length as u32).to_be_bytes()[..]].concat().into()
}

async fn send(channel: Channel, path: &str, body: Body) -> Result<UnreadReply, Status> {
    let request = http::Request::post(path)
        .header("content-type", "application/grpc")
        .body(body)
        .expect("the path is valid");
    let reply =
        (channel.oneshot(request).await).map_err(|error| Status::from_error(error.into()))?;
    Status::from_header_map(reply.headers()).map_or(Ok(reply), Err)
}
