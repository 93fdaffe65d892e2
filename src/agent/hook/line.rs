//! The command lines that a host is given. Each names all that selects the project, so that
//! neither the directory nor the environment it is run in can move any of it.

use std::path::Path;

use super::{AgentHost, Blocked};
use crate::admit::gate::quoted;
use crate::host::canonicalize_existing;
use crate::project::{Project, Selection};

/// The kernel takes no longer argument, and a host passes the whole line as one with more around it.
const MAX_BYTES: usize = 120 << 10;
/// A host runs the tool when its hook is missing or killed, and Codex when no reason is printed.
const OR_BLOCK: &str = r#"|| sh -c 'echo "pinfold: this call is blocked" >&2; exit 2'"#;

pub struct HookCommand {
    /// Variables and the program.
    start: String,
    flags: String,
}

impl HookCommand {
    pub(super) fn new(project: &Project, selection: &Selection) -> Result<Self, Blocked> {
        let (host, workspace) = (project.host(), project.workspace());
        let program = std::env::current_exe().map_err(|error| Blocked::Unnamable {
            path: "/proc/self/exe".into(),
            why: error.to_string(),
        })?;
        if program.starts_with(workspace) {
            return Err(Blocked::Replaceable(program));
        }
        let mut start = format!("HOME={} ", quoted([text(&host.home)?.as_str()]));
        for (variable, base) in host.bases() {
            start += &format!("{variable}={} ", quoted([text(&base)?.as_str()]));
        }
        start += &quoted([text(&program)?.as_str()]);

        let contract = workspace.join(&project.contract()?.files[0]);
        let mut flags = vec![format!("--file={}", text(&contract)?)];
        for policy in &selection.policies {
            flags.push(format!(
                "--policy={}",
                text(&canonicalize_existing(&host.cwd.join(policy)))?
            ));
        }
        flags.extend(selection.revision.iter().map(|name| format!("--contract-from={name}")));
        flags.extend(selection.waived.iter().map(|waived| format!("--waive={}", waived.name())));
        flags.extend(selection.actor.iter().map(|actor| format!("--actor={actor}")));
        let words = flags.iter().flat_map(|flag| match flag.split_once('=') {
            Some((name, value)) if !value.starts_with('-') => vec![name, value],
            _ => vec![flag.as_str()],
        });
        Ok(Self { start, flags: quoted(words) })
    }

    pub(super) fn hook(&self, agent: AgentHost, ask: bool) -> String {
        let (Self { start, flags }, name) = (self, agent.name());
        format!("{start} hook {name}{} {flags} {OR_BLOCK}", if ask { " --ask" } else { "" })
    }

    /// `command` as one word of a line that runs it in the agent's shell.
    pub(super) fn confined(&self, command: &str) -> Result<String, Blocked> {
        if command.contains('\0') {
            return Err(Blocked::Nul);
        }
        let Self { start, flags } = self;
        let words = quoted([shell(), "-c", "--", command]);
        let line = format!("{start} exec --agent --from-hook {flags} -- {words}");
        if line.len() > MAX_BYTES { Err(Blocked::TooLong) } else { Ok(line) }
    }
}

pub(super) fn shell() -> &'static str {
    let has_bash = ["/bin/bash", "/run/current-system/sw/bin/bash"].map(Path::new);
    if has_bash.into_iter().any(Path::exists) { "bash" } else { "sh" }
}

/// What a model that expects one lasting shell should be told about this command.
pub(super) fn caveat(command: &str) -> Option<&'static str> {
    let mut words = command.split(|c: char| c.is_whitespace() || ";&|(".contains(c));
    let lasts = |word: &str| ["cd", "pushd", "nohup"].contains(&word) || word.contains("/tmp/");
    (words.any(lasts) || command.trim_end().ends_with('&')).then_some(
        "Each command runs in a new sandbox: `cd`, files in /tmp and background processes end with it.",
    )
}

fn text(path: &Path) -> Result<String, Blocked> {
    let unnamable = || Blocked::Unnamable { path: path.to_owned(), why: "it is not UTF-8".into() };
    path.to_str().map(str::to_owned).ok_or_else(unnamable)
}
