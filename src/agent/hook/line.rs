//! The command lines that a host is given. Each names all that selects the project, so that
//! neither the directory nor the environment it is run in can move any of it.

use std::path::Path;

use super::tools::Spelling;
use super::{AgentHost, Blocked};
use crate::admit::gate::quoted;
use crate::agent::shell;
use crate::host::canonicalize_existing;
use crate::project::{Project, Selection};

/// The kernel takes no longer argument, and a host passes the whole line as one with more around it.
const MAX_BYTES: usize = 120 << 10;
const ENV: &str = "/usr/bin/env";
/// A host runs the tool when its hook is missing or killed, and Codex when no reason is printed.
const OR_BLOCK: &str = r#"|| sh -c 'echo "pinfold: this call is blocked" >&2; exit 2'"#;

pub struct HookCommand {
    variables: String,
    program: String,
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
        let mut variables = format!("HOME={}", quoted([text(&host.home)?.as_str()]));
        for (variable, base) in host.bases() {
            variables += &format!(" {variable}={}", quoted([text(&base)?.as_str()]));
        }
        let program = quoted([text(&program)?.as_str()]);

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
        Ok(Self { variables, program, flags: quoted(words) })
    }

    pub(super) fn hook(&self, agent: AgentHost, ask: bool) -> String {
        let (Self { variables, program, flags }, name) = (self, agent.name());
        format!(
            "{variables} {program} hook {name}{} --reserve {flags} {OR_BLOCK}",
            if ask { " --ask" } else { "" }
        )
    }

    /// It never fails, which would make the host drop a prompt or go on with a turn.
    pub(super) fn release(&self, agent: AgentHost) -> String {
        format!("{} {} hook {} --release || true", self.variables, self.program, agent.name())
    }

    /// A line that replaces its shell with `words` on the agent lane.
    pub(super) fn exec(&self, more_flags: &[&str], words: &[&str]) -> Result<String, Blocked> {
        if words.iter().chain(more_flags).any(|word| word.contains('\0')) {
            return Err(Blocked::Nul);
        }
        let Self { variables, program, flags } = self;
        let [more_flags, words] = [more_flags, words].map(without_escapes);
        Ok(format!("exec {ENV} {variables} {program} exec --agent {more_flags} {flags} -- {words}"))
    }

    /// A line that runs `command` on the agent lane. It will begin in `start`, if that is given.
    ///
    /// A host applies the user's rules to the line that its hook returns. So the command follows once
    /// more, where the host's own parser finds it and no shell gets to it.
    pub(super) fn confined(
        &self,
        flags: &[&str],
        command: &str,
        start: Option<&str>,
        spelling: Spelling,
    ) -> Result<String, Blocked> {
        let confined = self.exec(flags, &[shell::program(), "-c", "--", command])?;
        let cd = start.map(|dir| quoted(["cd", dir]) + "\n").unwrap_or_default();
        let line = match spelling {
            Spelling::Plain => format!("{confined}; exit\n{cd}{command}"),
            // Gemini CLI also asks about each word that it has met in some output, up to the first
            // comment. So it is shown the command's own words, and none of ours.
            Spelling::Quoted => {
                let words = shlex::split(command).unwrap_or_default();
                let words = Vec::from_iter(words.iter().map(|word| word.trim_end_matches(';')));
                let [confined, words, again] =
                    [&["eval", &confined][..], &words, &["bash", "-c", command]]
                        .map(without_escapes);
                format!("{confined}; exit\n: {words} #\n{cd}{again}")
            }
        };
        if line.len() > MAX_BYTES { Err(Blocked::TooLong) } else { Ok(line) }
    }
}

/// As [`quoted`]. Codex applies no rule to a line that has an escape or starts with an assignment.
fn without_escapes(words: &[&str]) -> String {
    let one = |word: &&str| match quoted([*word]) {
        plain if plain == *word => plain,
        _ => format!("'{}'", word.replace('\'', r#"'"'"'"#)),
    };
    Vec::from_iter(words.iter().map(one)).join(" ")
}

fn text(path: &Path) -> Result<String, Blocked> {
    let unnamable = || Blocked::Unnamable { path: path.to_owned(), why: "it is not UTF-8".into() };
    path.to_str().map(str::to_owned).ok_or_else(unnamable)
}
