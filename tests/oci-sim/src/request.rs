//! One entry of the request log.

use std::collections::BTreeMap;

use axum::http::request::Parts;

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `ListInstances`. `Metadata` is the metadata service, and `Unknown` a wrong path.
    pub operation: &'static str,
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub status: u16,
}

impl Request {
    pub(crate) fn new(parts: &Parts, body: &[u8]) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers = parts.headers.iter();
        Self {
            operation: operation(parts.method.as_str(), parts.uri.path()),
            method: parts.method.to_string(),
            target: parts.uri.to_string(),
            headers: headers
                .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
                .collect(),
            body: text(body),
            status: 0,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn param(&self, name: &str) -> Option<String> {
        let (_, query) = self.target.split_once('?')?;
        let mut pairs = form_urlencoded::parse(query.as_bytes());
        pairs
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }

    /// A field of the `Authorization` header, such as `keyId`.
    pub fn signature_field(&self, name: &str) -> Option<&str> {
        let fields = self.header("authorization")?.strip_prefix("Signature ")?;
        let value =
            (fields.split(',')).find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        Some(value?.trim_matches('"'))
    }

    /// The OCID in the path.
    pub(crate) fn id(&self) -> &str {
        let path = self.target.split('?').next().unwrap_or_default();
        path.split('/').nth(3).unwrap_or_default()
    }
}

fn operation(method: &str, path: &str) -> &'static str {
    match (method, &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
        ("GET", ["opc", "v2", ..]) => "Metadata",
        ("POST", ["v1", "x509"]) => "CreateSecurityToken",
        ("POST", ["oauth2", "v1", "token"]) => "ExchangeToken",
        (_, ["20160918", resource @ ..]) => match (method, resource) {
            ("GET", ["instances"]) => "ListInstances",
            ("GET", ["instances", _]) => "GetInstance",
            ("PUT", ["instances", _]) => "UpdateInstance",
            ("DELETE", ["instances", _]) => "TerminateInstance",
            ("GET", ["vnicAttachments"]) => "ListVnicAttachments",
            ("GET", ["vnics", _]) => "GetVnic",
            ("PUT", ["vnics", _]) => "UpdateVnic",
            ("GET", ["privateIps"]) => "ListPrivateIps",
            ("GET", ["privateIps", _]) => "GetPrivateIp",
            ("GET", ["subnets", _]) => "GetSubnet",
            ("GET", ["vcns", _]) => "GetVcn",
            ("GET", ["routeTables", _]) => "GetRouteTable",
            ("PUT", ["routeTables", _]) => "UpdateRouteTable",
            _ => "Unknown",
        },
        _ => "Unknown",
    }
}
