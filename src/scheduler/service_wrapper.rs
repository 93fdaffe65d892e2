//! A service's start command may return and leave a daemon, and its stop command must see that
//! daemon. So both run under a shell that keeps the sandbox alive.

use std::ffi::OsString;
use std::path::Path;

use crate::contract::Command;

/// What the wrapper prints once its start command has returned.
pub const RETURNED: u8 = 0o36;
/// Has the wrapper run the stop command, as an interrupt does. Other processes ignore it.
pub const STOP_SIGNAL: i32 = libc::SIGURG;

/// The commands' words are the shell's arguments, and never part of its text.
pub fn argv(workspace: &Path, start: &Command, stop: Option<&Command>) -> Vec<OsString> {
    let mut values: Vec<OsString> = Vec::new();
    let mut call = |command: &Command| {
        let first = values.len() + 1;
        values.push(workspace.join(&command.cwd).into());
        values.extend_from_slice(&command.argv);
        let words: String =
            (first + 1..=values.len()).map(|place| format!(" \"${{{place}}}\"")).collect();
        format!("(cd -- \"${{{first}}}\" && exec{words})")
    };
    let (start, stop) = (call(start), stop.map_or(":".to_owned(), call));
    let script = format!(
        "trap 'trap \"\" URG INT TERM HUP; {stop}; exit 0' URG INT TERM HUP
        {start} & wait $! || exit; printf '\\036'
        while :; do sleep 86400 & wait $!; done"
    );
    ["sh", "-c", &script, "service"].map(OsString::from).into_iter().chain(values).collect()
}
