//! What every request passes, and the reads.

mod writes;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::auth::Keys;
use crate::resources::etag;
use crate::{Instance, Request, TENANCY, Tenancy, VCN_CIDR};

pub(crate) enum Reply {
    Resource(Value),
    /// The items, and the token of the next page.
    Page(Vec<Value>, Option<String>),
    Text(String),
    Flood(usize),
    Done,
}

/// A status, a code and a message.
#[derive(Clone, Copy, Debug)]
pub struct Refusal(pub u16, pub &'static str, pub &'static str);

impl Refusal {
    pub(crate) fn wrong_path() -> Self {
        Self(404, "NotFound", "Not Found")
    }

    pub fn hidden() -> Self {
        Self(
            404,
            "NotAuthorizedOrNotFound",
            "Authorization failed or requested resource not found.",
        )
    }

    pub fn no_private_ip() -> Self {
        Self(
            400,
            "RelatedResourceNotAuthorizedOrNotFound",
            "No such private IP.",
        )
    }

    pub fn invalid(message: &'static str) -> Self {
        Self(400, "InvalidParameter", message)
    }
}

pub(crate) fn serve(
    tenancy: &mut Tenancy,
    keys: &Keys,
    request: &Request,
) -> Result<Reply, Refusal> {
    let operation = request.operation;
    tenancy.run_hook(operation);
    if tenancy.failing.contains(operation) {
        return Err(Refusal(500, "InternalServerError", "Internal error."));
    }
    if let Some(place) = tenancy.refusals.iter().position(|(of, _)| *of == operation) {
        return Err(tenancy.refusals.remove(place).1);
    }
    if let Some(body) = tenancy.bodies.get(operation) {
        return Ok(Reply::Text(body.clone()));
    }
    if let Some(mebibytes) = tenancy.floods.get(operation) {
        return Ok(Reply::Flood(*mebibytes));
    }
    match operation {
        "Unknown" => return Err(Refusal::wrong_path()),
        "Metadata" => return keys.metadata(tenancy, request),
        "CreateSecurityToken" => return keys.grant_token(tenancy, request),
        "ExchangeToken" => return keys.exchange_token(tenancy, request),
        _ => keys.authenticate(&tenancy.sessions, request)?,
    }
    if !tenancy.admits() {
        return Err(Refusal(
            429,
            "TooManyRequests",
            "Too many requests for the user.",
        ));
    }
    let compartment = request.param("compartmentId").unwrap_or_default();
    let involved = [TENANCY, operation, request.id(), &compartment];
    if involved.iter().any(|name| tenancy.hidden.contains(*name)) {
        return Err(Refusal::hidden());
    }
    match operation {
        "ListInstances" | "ListVnicAttachments" | "ListPrivateIps" => {
            let items = list(tenancy, request)?;
            page(tenancy, request, items)
        }
        _ if request.method == "GET" => Ok(Reply::Resource(view(tenancy, request.id())?)),
        _ => writes::serve(tenancy, request),
    }
}

fn view(tenancy: &mut Tenancy, id: &str) -> Result<Value, Refusal> {
    let found = match id.split('.').nth(1).unwrap_or_default() {
        "instance" => (tenancy.visible_instances().find(|it| it.id == id)).map(Instance::view),
        "vnic" => (tenancy.live_vnics().find(|(vnic, _)| vnic.id == id))
            .map(|(vnic, primary)| vnic.view(primary)),
        "privateip" => (tenancy
            .live_vnics()
            .find(|(vnic, _)| vnic.private_ip_id() == id))
        .map(|(vnic, _)| vnic.private_ip_view()),
        "subnet" => (tenancy.subnets.get(id)).map(|vcn| json!({"id": id, "vcnId": vcn})),
        "vcn" => (tenancy.subnets.values().any(|vcn| vcn == id))
            .then(|| json!({"id": id, "cidrBlock": VCN_CIDR, "cidrBlocks": [VCN_CIDR]})),
        "routetable" => tenancy.route_tables.get(id).map(|table| table.view(id)),
        _ => None,
    };
    found.ok_or_else(Refusal::hidden)
}

fn list(tenancy: &mut Tenancy, request: &Request) -> Result<Vec<Value>, Refusal> {
    let required = |name| {
        let missing = Refusal(400, "MissingParameter", "A required parameter is missing.");
        request.param(name).ok_or(missing)
    };
    if request.operation == "ListPrivateIps" {
        let wanted = required("vnicId")?;
        let (vnic, _) = (tenancy.live_vnics().find(|(vnic, _)| vnic.id == wanted))
            .ok_or_else(Refusal::hidden)?;
        return Ok(vec![vnic.private_ip_view()]);
    }
    let (compartment, only) = (required("compartmentId")?, request.param("instanceId"));
    let instances = (tenancy.visible_instances())
        .filter(|it| it.compartment == compartment && only.as_ref().is_none_or(|id| *id == it.id));
    Ok(match request.operation {
        "ListInstances" => instances.map(Instance::view).collect(),
        _ => instances.flat_map(Instance::attachment_views).collect(),
    })
}

/// A token holds characters that a client must encode.
fn page(tenancy: &Tenancy, request: &Request, items: Vec<Value>) -> Result<Reply, Refusal> {
    let token = |offset: usize, rested: bool| {
        format!("{}+/=", STANDARD.encode(format!("{offset} {rested}")))
    };
    let parse = |token: String| {
        let text = String::from_utf8(STANDARD.decode(token.strip_suffix("+/=")?).ok()?).ok()?;
        let (offset, rested) = text.split_once(' ')?;
        Some((offset.parse().ok()?, rested.parse().ok()?))
    };
    let (offset, rested): (usize, bool) = (request.param("page").map_or(Some((0, false)), parse))
        .ok_or(Refusal::invalid("The page token is invalid."))?;
    let limit = request
        .param("limit")
        .map_or(Some(usize::MAX), |limit| limit.parse().ok());
    let limit =
        (limit.filter(|limit| *limit > 0)).ok_or(Refusal::invalid("The limit is invalid."))?;
    if tenancy.empty_pages && !rested {
        return Ok(Reply::Page(Vec::new(), Some(token(offset, true))));
    }
    let end = offset + limit.min(tenancy.page_size);
    let next = (end < items.len()).then(|| token(end, false));
    Ok(Reply::Page(
        items.into_iter().take(end).skip(offset).collect(),
        next,
    ))
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        match self {
            Self::Resource(view) => ([("etag", etag(&view))], Json(view)).into_response(),
            Self::Page(items, next) => {
                (next.map(|next| [("opc-next-page", next)]), Json(items)).into_response()
            }
            Self::Text(text) => text.into_response(),
            Self::Flood(mebibytes) => bulkhead_ec2_sim::flood(mebibytes).into_response(),
            Self::Done => StatusCode::NO_CONTENT.into_response(),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, code, message) = self;
        let status = StatusCode::from_u16(status).unwrap_or_default();
        (status, Json(json!({"code": code, "message": message}))).into_response()
    }
}
