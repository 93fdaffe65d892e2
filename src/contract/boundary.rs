//! Ota's `runtime_boundary`, as written.

use std::path::PathBuf;

use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{Destination, Located, Target, Unsupported};

#[derive(Clone, Debug, Default)]
pub struct Boundary {
    pub files: Option<Located<FileBoundary>>,
    pub network: Option<Located<NetworkBoundary>>,
}

#[derive(Clone, Debug)]
pub struct FileBoundary {
    /// The only writable paths, or `None` when the whole repository is.
    pub writable: Option<Vec<Located<PathBuf>>>,
    pub protected: Vec<Located<PathBuf>>,
}

#[derive(Clone, Debug)]
pub struct NetworkBoundary {
    /// The only destinations, or `None` under `default: allow`.
    pub targets: Option<Vec<Located<Destination>>>,
    pub unsupported: Unsupported,
}

impl Boundary {
    pub(super) fn read(item: Item, scope: &Scope) -> Self {
        item.fields(|keys| Self {
            files: keys
                .get("filesystem")
                .optional_fields(|keys| keys.item().locate(files(keys, scope))),
            network: keys.get("network").optional_fields(|keys| keys.item().locate(network(keys))),
        })
    }
}

fn files(keys: &Fields, scope: &Scope) -> FileBoundary {
    let listed = keys.get("writable_paths").few().optional_list(|item| scope.path(item));
    let writable = match keys.get("repo_root_mode").word(&["read_only", "writable"]) {
        Some("writable") => None,
        Some(_) => Some(listed.unwrap_or_default()),
        None => listed,
    };
    FileBoundary { writable, protected: scope.restrictions(keys.get("protected_paths").few()) }
}

fn network(keys: &Fields) -> NetworkBoundary {
    let open = keys.get("default").word(&["deny", "allow"]) == Some("allow");
    let (mut targets, mut unsupported) = (Vec::new(), Vec::new());
    for target in keys.get("outbound_targets").few().items() {
        target.fields(|keys| {
            keys.accept(&["destination_shape"]);
            let constraint = keys.get("destination_constraint");
            refuse(&mut unsupported, constraint, "a `destination_constraint`");
            let kind = keys.get("kind").required().word(&["host", "domain", "service_alias"]);
            let value = keys.get("value").required();
            if kind == Some("service_alias") {
                return refuse(&mut unsupported, value, "a `service_alias` target");
            }
            let Some(host) = value.parsed::<Destination>() else { return };
            if let (Some("domain"), Target::Name(name)) = (kind, &host.value.target) {
                let target = Target::Beneath(name.clone());
                targets.push(host.with(Destination::new(target, host.value.port)));
            }
            targets.push(host);
        });
    }
    NetworkBoundary { targets: (!open).then_some(targets), unsupported }
}
