use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    SanType,
};
use tokio::net::TcpListener;

use super::*;

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: tempfile::TempDir,
}

fn subject(common_name: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    if let Some(name) = common_name {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = subject(Some(name));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn issue(&self, params: CertificateParams) -> TlsFiles {
        let folder = tempfile::tempdir_in(&self.folder).unwrap().keep();
        let write = |name, pem: String| {
            fs::write(folder.join(name), pem).unwrap();
            folder.join(name)
        };
        let key = KeyPair::generate().unwrap();
        TlsFiles {
            cert: write("cert", params.signed_by(&key, &self.issuer).unwrap().pem()),
            key: write("key", key.serialize_pem()),
            ca: write("ca", self.issuer.pem()),
        }
    }

    fn named(&self, name: &str) -> TlsFiles {
        self.issue(subject(Some(name)))
    }
}

async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await;
    (near.unwrap(), listener.accept().await.unwrap().0)
}

/// The identity that the server saw or its error, and the client's error if it had one.
async fn meet(server: &ServerTls, client: &ClientTls) -> (String, Option<String>) {
    let (near, far) = socket_pair().await;
    let accept = async {
        let (mut stream, identity) = server.accept(far).await?;
        stream.write_all(b"settings").await?;
        stream.flush().await?;
        io::Result::Ok(identity)
    };
    let connect = client.connect("localhost".try_into().unwrap(), near);
    let (accepted, connected) = tokio::join!(accept, connect);
    (
        accepted.unwrap_or_else(|error| error.to_string()),
        connected.err().map(|error| error.to_string()),
    )
}

#[tokio::test]
async fn the_identity_is_the_uri_else_the_common_name_else_the_dns_name() {
    let ca = Authority::new("ca");
    let server = ServerTls::load(ca.named("provider")).unwrap();
    let mut with_uri = subject(Some("common"));
    let uri = SanType::URI("spiffe://cluster/one".try_into().unwrap());
    with_uri.subject_alt_names.push(uri);
    for (params, identity) in [
        (with_uri, "spiffe://cluster/one"),
        (subject(Some("common")), "common"),
        (subject(None), "localhost"),
    ] {
        let client = ClientTls::load(ca.issue(params)).unwrap();
        assert_eq!(meet(&server, &client).await, (identity.into(), None));
    }
}

#[tokio::test]
async fn both_ends_learn_why_a_certificate_is_refused() {
    let (ca, other, namesake) = (
        Authority::new("ca"),
        Authority::new("other"),
        Authority::new("ca"),
    );
    let ours = ca.named("provider");
    let server = ServerTls::load(ours.clone()).unwrap();
    let mut expired = subject(Some("old"));
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (mut files, reason) in [
        (other.named("stranger"), "unknown CA"),
        (namesake.named("stranger"), "unknown CA"),
        (ca.issue(expired), "expired"),
    ] {
        files.ca = ours.ca.clone();
        let (at_server, at_client) = meet(&server, &ClientTls::load(files).unwrap()).await;
        assert!(at_server.contains(reason), "{at_server}");
        assert!(at_client.unwrap().contains(reason));
    }
}

#[tokio::test]
async fn a_client_without_a_certificate_or_without_tls_is_refused() {
    let ca = Authority::new("ca");
    let server = ServerTls::load(ca.named("provider")).unwrap();
    let anonymous = Reloading::load(ca.named("unused"), |material| {
        Ok(ClientConfig::builder_with_provider(material.crypto)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(material.roots)
            .with_no_client_auth())
    });
    let (at_server, _) = meet(&server, &ClientTls(Arc::new(anonymous.unwrap()))).await;
    assert_eq!(at_server, "the client sent no certificate");

    let (mut near, far) = socket_pair().await;
    near.write_all(b"PRI * HTTP/2.0\r\n\r\n").await.unwrap();
    near.shutdown().await.unwrap();
    let error = server.accept(far).await.unwrap_err();
    assert_eq!(error.to_string(), "the client does not speak TLS");
}

#[tokio::test]
async fn a_silent_client_is_dropped() {
    let server = ServerTls::load(Authority::new("ca").named("provider")).unwrap();
    let (_near, far) = socket_pair().await;
    tokio::time::pause();
    let error = server.accept(far).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
}

#[tokio::test]
async fn new_files_take_over_only_once_they_are_whole() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (server_files, client_files) = (old.named("provider"), old.named("before"));
    let server = ServerTls::load(server_files.clone()).unwrap();
    let client = ClientTls::load(client_files.clone()).unwrap();
    let unchanged = ClientTls::load(old.named("unchanged")).unwrap();
    let rotations = [
        (new.named("provider"), server_files),
        (new.named("after"), client_files),
    ];

    for (next, live) in &rotations {
        let cert = fs::read(&next.cert).unwrap();
        fs::remove_file(&live.cert).unwrap();
        assert_eq!(meet(&server, &client).await, ("before".into(), None));
        for written in [0, cert.len() / 2, cert.len()] {
            fs::write(&live.cert, &cert[..written]).unwrap();
            assert_eq!(meet(&server, &client).await, ("before".into(), None));
        }
    }
    for (next, live) in &rotations {
        fs::copy(&next.key, &live.key).unwrap();
        fs::copy(&next.ca, &live.ca).unwrap();
    }
    assert_eq!(meet(&server, &client).await, ("after".into(), None));
    let (_, at_client) = meet(&server, &unchanged).await;
    assert!(at_client.unwrap().contains("unknown CA"));
}

#[test]
fn an_unusable_file_is_named_and_not_quoted() {
    let ca = Authority::new("ca");
    let mut files = ca.named("one");
    files.key = ca.named("two").key;
    let error = |files: &TlsFiles| ServerTls::load(files.clone()).err().unwrap().to_string();
    assert!(error(&files).contains("is not the key of"));
    fs::write(&files.key, "-----BEGIN PRIVATE KEY-----\nhunter2").unwrap();
    assert!(error(&files).starts_with(files.key.to_str().unwrap()));
    assert!(!error(&files).contains("hunter2"));
}

#[test]
fn files_saved_on_windows_are_read() {
    let ca = Authority::new("ca");
    let files = ca.named("one");
    for path in [&files.cert, &files.key, &files.ca] {
        let text = fs::read_to_string(path).unwrap().replace('\n', "\r\n");
        fs::write(path, format!("\u{feff}{text}")).unwrap();
    }
    assert!(ServerTls::load(files).is_ok());
}
