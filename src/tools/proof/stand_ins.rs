//! Harmless grants in place of those that nobody has consented to, so that such a task's sandbox
//! can be built and probed with nothing of what it asks for opened, mounted or published.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::admit::policy::{Capability, Granted, Grants, PathRule, PathRules};
use crate::contract::Destination;
use crate::host::canonicalize_existing;

const HOST: &str = "stand-in.invalid";
const VARIABLE: &str = "PINFOLD_STAND_IN";

pub struct StandIns(TempDir);

impl StandIns {
    pub fn new() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        // The sandbox's user may be another, where root proves that user's workspace.
        builder.prefix("pinfold-stand-ins-").permissions(Permissions::from_mode(0o755));
        let dir = builder.tempdir_in(canonicalize_existing(&std::env::temp_dir()))?;
        fs::create_dir(dir.path().join("read"))?;
        fs::create_dir(dir.path().join("write"))?;
        UnixListener::bind(dir.path().join("socket"))?;
        Ok(Self(dir))
    }

    /// `grants`, with a stand-in for each of `needs`. A port is not published, and a proof fetches
    /// no secret anyway.
    pub fn apply(&self, grants: &Grants, needs: &[Capability]) -> Grants {
        let mut grants = grants.clone();
        let is_asked = |rule: &PathRule| {
            needs.iter().any(|need| {
                matches!(need, Capability::Read { path, .. } | Capability::Write { path, .. } if *path == rule.path)
            })
        };
        let rules = grants.paths.all().iter().cloned().map(|mut rule| {
            if rule.access.grants() && is_asked(&rule) {
                rule.path = self.0.path().join(if rule.access.writes() { "write" } else { "read" });
            }
            rule
        });
        grants.paths = PathRules::new(rules, grants.paths.names().clone());
        let host: Destination = HOST.parse().expect("it is a host name");
        replace(&mut grants.network, needs, Capability::Network, host);
        replace(&mut grants.sockets, needs, Capability::Socket, self.0.path().join("socket"));
        replace(&mut grants.devices, needs, Capability::Device, PathBuf::from("/dev/null"));
        replace(&mut grants.env, needs, Capability::Env, VARIABLE.to_owned());
        grants.listen.retain(|port| !needs.contains(&Capability::Listen(port.value)));
        grants.secrets.clear();
        grants
    }
}

fn replace<T: Clone + PartialEq>(
    list: &mut Vec<Granted<T>>,
    needs: &[Capability],
    capability: fn(T) -> Capability,
    stand_in: T,
) {
    for granted in list.iter_mut().filter(|it| needs.contains(&capability(it.value.clone()))) {
        granted.value = stand_in.clone();
    }
    list.dedup_by(|a, b| a.value == b.value);
}
