//! What ordinary work needs beside its grants: the environment, toolchains, caches and git.

pub(crate) mod context;
pub mod environment;
mod git;
pub(crate) mod redact;
mod scan;
mod secrets;
pub mod store;
pub(crate) mod toolchain;
