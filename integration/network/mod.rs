//! What a task can reach, judged by what the servers and the resolver saw.

mod clients;
mod loopback;
mod observe;
mod proxy;
mod relay;
mod rules;
mod sockets;
pub mod world;
