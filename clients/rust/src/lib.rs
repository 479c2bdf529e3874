//! A Rust client of the provider.
//!
//! ```no_run
//! use bulkhead_client::{Client, Lookup, ProviderArgs};
//! use bulkhead_proto::v1::GetInstanceRequest;
//!
//! # async fn example() -> Result<(), bulkhead_client::ConfigError> {
//! let client = Client::new(&ProviderArgs::default(), "my-autoscaler")?;
//! let request = GetInstanceRequest {
//!     node_name: "ip-10-0-1-5".into(),
//!     ..Default::default()
//! };
//! match client.get_instance(request).await {
//!     Lookup::Found(found) => println!("{}", found.instance.provider_id),
//!     Lookup::Absent => println!("no such instance"),
//!     Lookup::Unknown(error) => println!("cannot tell: {error}"),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! | Feature, on by default | Adds |
//! |---|---|
//! | `clap` | [`ProviderArgs`] as command-line flags |
//! | `trace` | The current span's OpenTelemetry context, sent with each call |

mod args;
mod calls;
mod client;
mod endpoint;
mod error;
mod filter;
mod lookup;
#[cfg(test)]
mod tests;

pub use args::{ConfigError, ProviderArgs};
pub use client::{Client, Events};
pub use error::Error;
pub use lookup::{Found, Lookup};
