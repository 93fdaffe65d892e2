//! Makes a search in the sandbox, for a host whose own tool would read a hidden file on the way.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Event;
use super::line::HookCommand;

const MAX_BYTES: u64 = 16 << 10;
/// Well within the hook's own deadline.
const TIMEOUT: &str = "--timeout=12s";

/// The matching lines beneath `dir`, which is in the workspace. `None` if they cannot be had.
pub(super) fn confined(line: &HookCommand, event: &Event, dir: &Path) -> Option<String> {
    let text = |key: &str| event.tool_input.get(key)?.as_str();
    let is_on = |key: &str| event.tool_input.get(key).is_some_and(|it| *it == true);
    let mut words = vec!["git", "grep", "--no-index", "--exclude-standard", "-InP"];
    // Gemini CLI ignores case unless told, and Claude Code heeds it.
    let ignores_case = is_on("-i") || event.tool_name != "Grep" && !is_on("case_sensitive");
    words.extend(ignores_case.then_some("-i"));
    words.extend(is_on("fixed_strings").then_some("-F"));
    words.extend(is_on("names_only").then_some("-l"));
    words.extend(["-e", text("pattern")?, "--"]);
    let globs = text("include_pattern").or(text("glob")).map(pathspecs).unwrap_or_default();
    words.extend(globs.iter().map(String::as_str));

    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(line.exec(&["--quiet", TIMEOUT], &words).ok()?).current_dir(dir);
    let mut child =
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut found = Vec::new();
    let read = child.stdout.take()?.take(MAX_BYTES).read_to_end(&mut found);
    let code = child.wait().ok()?.code();
    let found = String::from_utf8_lossy(&found);
    match (read.ok()? as u64, code) {
        (MAX_BYTES, _) => Some(format!("{found}\n(and more)")),
        (_, Some(0)) => Some(found.into_owned()),
        (_, Some(1)) => Some("(no line matches)".into()),
        _ => None,
    }
}

/// git has no `{a,b}`, and starts a glob at the top.
fn pathspecs(glob: &str) -> Vec<String> {
    let choice =
        glob.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
    let (start, (choices, end)) = choice.unwrap_or((glob, ("", "")));
    let anywhere = if glob.contains('/') { "" } else { "**/" };
    choices.split(',').map(|choice| format!(":(glob){anywhere}{start}{choice}{end}")).collect()
}
