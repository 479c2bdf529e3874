//! Keys, signatures, and the metadata and token services behind instance principals and
//! workload identity.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use md5::{Digest, Md5};
use rcgen::{
    Certificate, CertificateParams, DnType, Issuer, KeyPair, PKCS_RSA_SHA256, PublicKeyData,
};
use serde_json::{Value, json};

use crate::api::{Refusal, Reply};
use crate::{OAUTH_CLIENT, Request, SERVICE_ACCOUNT_TOKEN, TENANCY, Tenancy, USER};

const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Made once a process, since RSA keys are slow to make.
pub(crate) static KEYS: LazyLock<Result<Keys, rcgen::Error>> = LazyLock::new(Keys::generate);

pub(crate) struct Keys {
    pub(crate) user: KeyPair,
    instance: KeyPair,
    leaf: Certificate,
    intermediate: Certificate,
}

/// For each token: its public key, and when it expires.
pub(crate) type Sessions = BTreeMap<String, (Vec<u8>, SystemTime)>;

impl Keys {
    fn generate() -> Result<Self, rcgen::Error> {
        let (authority, authority_key) = (CertificateParams::default(), KeyPair::generate()?);
        let instance = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        let mut leaf = CertificateParams::default();
        let subject = &mut leaf.distinguished_name;
        subject.push(
            DnType::OrganizationalUnitName,
            format!("opc-tenant:{TENANCY}"),
        );
        Ok(Self {
            user: KeyPair::generate_for(&PKCS_RSA_SHA256)?,
            intermediate: authority.self_signed(&authority_key)?,
            leaf: leaf.signed_by(&instance, &Issuer::new(authority, authority_key))?,
            instance,
        })
    }

    pub(crate) fn fingerprint(&self) -> String {
        hex_pairs(&Md5::digest(self.user.subject_public_key_info()))
    }

    /// Checks that the user, or the holder of a token, signed the request.
    pub(crate) fn authenticate(
        &self,
        sessions: &Sessions,
        request: &Request,
    ) -> Result<(), Refusal> {
        let key_id = request.signature_field("keyId").unwrap_or_default();
        let session = (key_id.strip_prefix("ST$")).and_then(|token| sessions.get(token));
        let key = match session {
            Some((key, expiry)) if *expiry > SystemTime::now() => key,
            _ if key_id == format!("{TENANCY}/{USER}/{}", self.fingerprint()) => {
                self.user.der_bytes()
            }
            _ => return Err(not_authenticated()),
        };
        verify(request, key, &["host"]).ok_or_else(not_authenticated)
    }

    pub(crate) fn metadata(&self, tenancy: &Tenancy, request: &Request) -> Result<Reply, Refusal> {
        if request.header("authorization") != Some("Bearer Oracle") {
            return Err(not_authenticated());
        }
        let own = &tenancy.own_instance;
        Ok(Reply::Text(
            match request.target.trim_start_matches("/opc/v2/") {
                "instance/" => own.to_string(),
                "instance/region" => own["region"].as_str().unwrap_or_default().to_owned(),
                "identity/cert.pem" => self.leaf.pem(),
                "identity/key.pem" => self.instance.serialize_pem(),
                "identity/intermediate.pem" => self.intermediate.pem(),
                _ => return Err(Refusal::wrong_path()),
            },
        ))
    }

    pub(crate) fn grant_token(
        &self,
        tenancy: &mut Tenancy,
        request: &Request,
    ) -> Result<Reply, Refusal> {
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let decode = |value: &Value| STANDARD.decode(value.as_str()?).ok();
        let holds =
            |value, certificate: &Certificate| decode(value).as_deref() == Some(certificate.der());
        let (form, hash) = match body["fingerprintAlgorithm"].as_str() {
            Some("SHA256") => ("fed-x509-sha256", &SHA256),
            _ => ("fed-x509", &SHA1_FOR_LEGACY_USE_ONLY),
        };
        let key_id = format!(
            "{TENANCY}/{form}/{}",
            hex_pairs(digest(hash, self.leaf.der()).as_ref())
        );
        let is_instance = holds(&body["certificate"], &self.leaf)
            && holds(&body["intermediateCertificates"][0], &self.intermediate)
            && (request.signature_field("keyId"))
                .is_some_and(|id| id.eq_ignore_ascii_case(&key_id))
            && verify(request, self.instance.der_bytes(), &[]).is_some();
        let public_key = decode(&body["publicKey"])
            .filter(|_| is_instance)
            .ok_or_else(not_authenticated)?;
        Ok(new_token(tenancy, public_key))
    }

    /// An identity domain's token exchange. Its caller gives a client's secret, or signs.
    pub(crate) fn exchange_token(
        &self,
        tenancy: &mut Tenancy,
        request: &Request,
    ) -> Result<Reply, Refusal> {
        let (id, secret) = OAUTH_CLIENT;
        let basic = format!("Basic {}", STANDARD.encode(format!("{id}:{secret}")));
        if request.header("authorization") != Some(&basic) {
            self.authenticate(&tenancy.sessions, request)?;
        }
        let form = BTreeMap::from_iter(form_urlencoded::parse(request.body.as_bytes()));
        let expected = [
            (
                "grant_type",
                "urn:ietf:params:oauth:grant-type:token-exchange",
            ),
            ("requested_token_type", "urn:oci:token-type:oci-rpst"),
            ("subject_token_type", "jwt"),
            ("subject_token", SERVICE_ACCOUNT_TOKEN),
        ];
        let is_proper = request.header("content-type") == Some("application/x-www-form-urlencoded")
            && form.contains_key("res_type")
            && (expected.iter()).all(|(name, value)| form.get(*name).is_some_and(|it| it == value));
        let public_key = (form.get("public_key").filter(|_| is_proper))
            .and_then(|key| STANDARD.decode(key.as_bytes()).ok())
            .ok_or(Refusal::invalid("The request is not a token exchange."))?;
        Ok(new_token(tenancy, public_key))
    }
}

fn new_token(tenancy: &mut Tenancy, public_key: Vec<u8>) -> Reply {
    let (now, serial) = (SystemTime::now(), tenancy.requests.len());
    let expiry = now + tenancy.token_lifetime;
    let seconds = |time: SystemTime| {
        time.duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs()
    };
    let claims = json!({"iat": seconds(now), "exp": seconds(expiry), "jti": serial.to_string()});
    let parts = [json!({"alg": "RS256"}), claims, json!("unchecked")];
    let token = parts
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    tenancy.sessions.insert(token.clone(), (public_key, expiry));
    Reply::Resource(json!({ "token": token }))
}

fn verify(request: &Request, public_key: &[u8], also_required: &[&str]) -> Option<()> {
    let signed: Vec<_> = request.signature_field("headers")?.split(' ').collect();
    let mut required = [&["date", "(request-target)"], also_required].concat();
    if matches!(request.method.as_str(), "POST" | "PUT") {
        required.extend(["content-length", "content-type", "x-content-sha256"]);
        let hash = STANDARD.encode(digest(&SHA256, request.body.as_bytes()));
        (request.header("x-content-sha256")? == hash).then_some(())?;
    }
    let date = httpdate::parse_http_date(request.header("date")?).ok()?;
    let skew = date.elapsed().unwrap_or_else(|ahead| ahead.duration());
    let is_proper = required.iter().all(|name| signed.contains(name))
        && skew <= CLOCK_SKEW
        && request.signature_field("version")? == "1"
        && request.signature_field("algorithm")? == "rsa-sha256";
    let target = format!("{} {}", request.method.to_lowercase(), request.target);
    let lines = signed.iter().map(|&name| match name {
        "(request-target)" => Some(format!("{name}: {target}")),
        _ => Some(format!("{name}: {}", request.header(name)?)),
    });
    let text = lines.collect::<Option<Vec<_>>>()?.join("\n");
    let signature = STANDARD
        .decode(request.signature_field("signature")?)
        .ok()?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, public_key);
    key.verify(text.as_bytes(), &signature)
        .ok()
        .filter(|()| is_proper)
}

fn not_authenticated() -> Refusal {
    Refusal(
        401,
        "NotAuthenticated",
        "The signature is missing or wrong.",
    )
}

fn hex_pairs(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":")
}
