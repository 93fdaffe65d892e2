//! What a policy's `secrets` says of one secret.

use std::path::PathBuf;

use crate::contract::{Destination, Location};

/// Where a secret's value is, in place of the variable of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    File(PathBuf),
    /// Its standard output. It runs on the host.
    Command(Vec<String>),
}

#[derive(Clone, Debug)]
pub(super) struct SecretPolicy {
    pub name: String,
    pub source: Option<SecretSource>,
    /// The only hosts that it may go to. `None` is a key that was not written.
    pub hosts: Option<Vec<Destination>>,
    pub at: Option<Location>,
}
