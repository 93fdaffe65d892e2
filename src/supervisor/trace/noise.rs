//! Tells what a task wanted from what programs try on every start and do well without.

use std::path::{Component, Path};

use crate::admit::policy::{BuiltIn, Origin};
use crate::profiles::MountKind;
use crate::sandbox::Layout;
use crate::sandbox::traced::Use;

/// Where libraries look for optional settings and services.
const SETTINGS: [&str; 4] = ["/etc", "/run", "/var/run", "/dev/log"];
/// Calls that runtimes make to learn whether the kernel has them.
const FEATURE_TESTS: [&str; 3] = ["io_uring_setup", "name_to_handle_at", "setsockopt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Noise {
    /// The task wanted this.
    None,
    /// Usually harmless, but the likeliest cause of a failure that follows at once.
    Doubtful,
    Harmless,
}

pub fn of_call(name: &str, errno: i32) -> Noise {
    let tested = FEATURE_TESTS.contains(&name) || errno == libc::EPROTONOSUPPORT;
    if tested { Noise::Doubtful } else { Noise::None }
}

pub fn of_path(path: &Path, purpose: Use, layout: &Layout) -> Noise {
    let variable = |name: &str| layout.variables.get(std::ffi::OsStr::new(name));
    let dir = path.parent().unwrap_or(path);
    let on_path =
        || variable("PATH").is_some_and(|all| std::env::split_paths(all).any(|entry| entry == dir));
    let dotted_in = |top: &Path| {
        let first = path.strip_prefix(top).ok().and_then(|rest| rest.components().next());
        matches!(first, Some(Component::Normal(name)) if name.as_encoded_bytes().starts_with(b"."))
    };
    let is_setting = || {
        let home = variable("HOME").map(Path::new);
        !path.starts_with(&layout.workspace)
            && (home.into_iter().chain(layout.workspace.ancestors()).any(dotted_in)
                || SETTINGS.iter().any(|top| path.starts_with(top)))
    };
    let doubtful = match purpose {
        _ if path.starts_with("/sys") || path.iter().any(|name| name == "__pycache__") => {
            return Noise::Harmless;
        }
        Use::Look => true,
        Use::Run => on_path(),
        Use::Open | Use::Connect => is_setting(),
        // `git status` refreshes the index when it can, and Go locks its cache.
        _ => path.ends_with("index.lock") || is_in_lent_cache(path, layout),
    };
    if doubtful { Noise::Doubtful } else { Noise::None }
}

/// One of the user's, which the task reads under its own home.
fn is_in_lent_cache(path: &Path, layout: &Layout) -> bool {
    layout.mounts.iter().any(|mount| match (&mount.kind, &mount.origin) {
        (MountKind::Host { source, .. }, Origin::BuiltIn(BuiltIn::Toolchain(_))) => {
            *source != mount.path && path.starts_with(&mount.path)
        }
        _ => false,
    })
}
