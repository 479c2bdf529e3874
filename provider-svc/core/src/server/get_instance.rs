//! `GetInstance`, served apart from the generated service so that a cached instance goes out as
//! it is stored. Decoding and encoding it again would cost as much as the rest of the call.

use std::convert::Infallible;

use bulkhead_proto::v1::GetInstanceRequest;
use bytes::Bytes;
use tonic::{Request, Response, Status, body::Body, server::Grpc, service::Routes};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::{
    MAX_REQUEST_BYTES, Peer,
    instances::{query, read_options},
    watch::timestamp,
};
use crate::inventory::{Inventory, Packed};

const PATH: &str = "/bulkhead.v1.InstanceService/GetInstance";

/// On the wire, a `GetInstanceResponse`.
#[derive(prost::Message)]
struct PackedResponse {
    #[prost(bytes = "bytes", tag = "1")]
    instance: Bytes,
    #[prost(message, tag = "2")]
    read_at: Option<prost_types::Timestamp>,
    #[prost(message, tag = "3")]
    age: Option<prost_types::Duration>,
    #[prost(bool, tag = "4")]
    stale: bool,
}

pub(super) fn add_to(routes: Routes, inventory: Inventory) -> Routes {
    let serve = service_fn(move |request: http::Request<_>| {
        let inventory = inventory.clone();
        async move {
            let mut grpc =
                Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_REQUEST_BYTES);
            let handler = service_fn(|request| answer(&inventory, request));
            Ok::<_, Infallible>(grpc.unary(handler, request.map(Body::new)).await)
        }
    });
    routes.into_axum_router().route_service(PATH, serve).into()
}

async fn answer(
    inventory: &Inventory,
    request: Request<GetInstanceRequest>,
) -> Result<Response<PackedResponse>, Status> {
    let peer = Peer::of(&request)?;
    let request = request.into_inner();
    let options = read_options(request.max_age, request.allow_stale)?;
    let by_id = request.node_name.is_empty();
    let hit = by_id.then(|| inventory.get_packed(&request.provider_id, options));
    let (instance, read_at, stale) = match hit.flatten() {
        Some((instance, read_at)) => (instance, read_at, false),
        None => {
            let caller = peer.caller_with(request.priority());
            let query = query(request.provider_id, request.node_name)?;
            let answer = Box::pin(inventory.get(query, options, &caller)).await?;
            (Packed::of(&answer.instance), answer.read_at, answer.stale)
        }
    };
    Ok(Response::new(PackedResponse {
        instance: instance.into_bytes(),
        read_at: Some(timestamp(read_at)),
        age: read_at.elapsed().try_into().ok(),
        stale,
    }))
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::{GetInstanceResponse, Instance};
    use prost::Message;

    use super::*;

    #[test]
    fn the_packed_response_is_the_contracts_byte_for_byte() {
        let instance = Instance {
            id: "m1".into(),
            ..Instance::default()
        };
        let packed = PackedResponse {
            instance: Packed::of(&instance).into_bytes(),
            read_at: Some(prost_types::Timestamp {
                seconds: 1,
                nanos: 2,
            }),
            age: Some(prost_types::Duration {
                seconds: 3,
                nanos: 4,
            }),
            stale: true,
        };
        // Names every field, so that a new one in the contract stops this from compiling.
        let contract = GetInstanceResponse {
            instance: Some(instance),
            read_at: packed.read_at,
            age: packed.age,
            stale: packed.stale,
        };
        assert_eq!(packed.encode_to_vec(), contract.encode_to_vec());
    }
}
