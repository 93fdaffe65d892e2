//! One `run:` step of a GitHub workflow. A step steers the runner through its log and through four
//! files. It gets neither as they are: what it wrote is read as data, and written anew.

mod files;
mod log;
mod stand_ins;

pub use files::{Exports, Handover};
pub use log::Log;
pub use stand_ins::StandIns;

/// The variables that `script` expands, as far as that shows without running it.
pub fn expanded(script: &str) -> std::collections::BTreeSet<&str> {
    let names = script.split('$').skip(1).map(|rest| {
        let rest = rest.strip_prefix('{').unwrap_or(rest);
        rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
    });
    // A shell sets these by itself.
    names.filter(|name| !["", "_", "OLDPWD", "SHLVL", "HOSTNAME"].contains(name)).collect()
}
