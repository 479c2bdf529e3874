//! The three clients, and their reads in our own words.

pub(super) mod classic;
pub(super) mod network;
pub(super) mod vpc;

use bulkhead_provider_core::cloud::{Action, CloudError, Ticket, paging::all_pages};
use futures::future::BoxFuture;

use crate::tags::ClusterTags;

pub(crate) struct Api {
    pub(crate) ec2: aws_sdk_ec2::Client,
    pub(crate) v1: aws_sdk_elasticloadbalancing::Client,
    pub(crate) v2: aws_sdk_elasticloadbalancingv2::Client,
    pub(crate) cluster: ClusterTags,
    /// Empty if it is not known.
    pub(crate) vpc: String,
}

/// Each call makes one attempt. Boxed, since the SDK's futures are large.
pub(super) type Request<T> =
    Box<dyn Fn() -> BoxFuture<'static, Result<T, CloudError>> + Send + Sync>;

/// A [`Request`] from one of the SDK's builders, which have no trait in common. It gives the
/// reply as the closure translates it, or else nothing.
macro_rules! request {
    ($builder:expr) => {
        request!($builder, |_reply| ())
    };
    ($builder:expr, |$reply:ident| $value:expr) => {{
        let builder = $builder;
        let request: $crate::balancing::api::Request<_> = Box::new(move || {
            let sent = builder.clone().send();
            Box::pin(async move {
                let $reply = sent.await.map_err($crate::error::cloud_error)?;
                Ok($value)
            })
        });
        request
    }};
}
pub(super) use request;

/// The items of every page. `page` takes a token, and its request gives items and the next token.
async fn pages<T>(
    ticket: &Ticket,
    action: Action,
    page: impl Fn(Option<String>) -> Request<(Vec<T>, Option<String>)>,
) -> Result<Vec<T>, CloudError> {
    all_pages(|token| ticket.send(action, page(token))).await
}

/// Reads the error with this code as an empty answer.
pub(super) fn or_empty<T: Default>(
    code: &str,
    outcome: Result<T, CloudError>,
) -> Result<T, CloudError> {
    match outcome {
        Err(error) if error.code == code => Ok(T::default()),
        outcome => outcome,
    }
}

/// For a part of a reply without which it cannot be understood.
fn required<T>(part: Option<T>, name: &str) -> Result<T, CloudError> {
    part.ok_or_else(|| CloudError::bad_reply(format!("the reply lacks {name}")))
}

fn text(text: Option<impl AsRef<str>>) -> String {
    text.map_or(String::new(), |text| text.as_ref().to_owned())
}
