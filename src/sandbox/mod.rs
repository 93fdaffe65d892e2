//! Turns grants into a confined process.
//!
//! A [`Layout`] says what the task sees. A [`Backend`] turns it into mounts or Landlock rules, and
//! [`Init`] builds the sandbox. The task's process then confines itself and runs the probes.

pub mod backend;
mod base_mounts;
pub mod broker;
pub mod channel;
mod descendants;
pub mod features;
pub mod helper;
pub mod hold;
mod init;
pub mod layers;
pub mod layout;
pub mod loopback;
pub mod probe;
mod process;
pub mod ruleset;
pub mod seccomp;
pub mod shadow;
pub mod spec;
pub mod traced;

pub use backend::Backend;
pub use layout::Layout;
pub use process::{CpuPlacement, Init, SpawnError};
