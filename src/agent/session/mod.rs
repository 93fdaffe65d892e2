//! Sessions that other processes of the same user can list, stop, grant a host and enter.

mod client;
mod hosted;
mod registry;
mod server;
mod wire;

pub use client::{Client, ClientError, Ended};
pub use hosted::Hosted;
pub use registry::Registry;
pub use server::Listing;
pub use wire::Run;
