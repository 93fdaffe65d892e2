//! Makes a `cd` last from one command of a conversation to the next.
//!
//! `cd.bash` keeps a note of where the host started a command, and where that command went. The note is
//! on the host because the hook reads it too: the user's rules must see where a command starts. Any
//! command can write it, so it is only ever shown, and never followed outside.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::shell::ORIGIN;
use super::{AgentHost, Event};
use crate::admit::gate::quoted;
use crate::digest::sha256;
use crate::disk::{self, Dir};
use crate::host::{Host, make_private};
use crate::profiles::{Error, ProfileContext, Right};

/// Names the format: a file for each conversation, with two paths that each end in NUL.
const DIR: &str = "hook-folders-1";
const MAX_BYTES: u64 = 8 << 10;
const MAX_AGE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// What one command does with the note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cd {
    Ignore,
    Follow,
    FollowAndKeep,
}

impl Cd {
    /// A model whose host forgets each `cd` writes `cd x && make`, and expects to be back afterwards.
    pub fn of(agent: AgentHost, event: &Event, command: &str) -> Self {
        let is_background = event.tool_input.get("run_in_background").is_some_and(|it| *it == true);
        let last = command.rsplit([';', '&', '\n']).find_map(|it| it.split_whitespace().next());
        if event.agent_id.is_some() {
            Self::Ignore
        } else if !is_background && (agent.config().keeps_cd || last == Some("cd")) {
            Self::FollowAndKeep
        } else {
            Self::Follow
        }
    }

    pub fn flag(self) -> &'static str {
        match self {
            Self::Ignore => "--env=PINFOLD_CD=ignore",
            Self::Follow => "--env=PINFOLD_CD=follow",
            Self::FollowAndKeep => "--env=PINFOLD_CD=keep",
        }
    }
}

fn note(host: &Host, conversation: &str) -> PathBuf {
    host.state.join(DIR).join(sha256(conversation.as_bytes()))
}

/// Where a command that the host starts in `cwd` will begin, if that is elsewhere.
pub(super) fn destination(host: &Host, conversation: &str, cwd: &Path) -> Option<String> {
    let text = String::from_utf8(disk::read(&note(host, conversation), MAX_BYTES).ok()?).ok()?;
    let (from, to) = text.split_once('\0')?;
    let to = to.split('\0').next()?;
    (Path::new(from) == cwd && from != to).then(|| to.to_owned())
}

pub(super) fn add_to(ctx: &mut ProfileContext, conversation: &str) -> Result<(), Error> {
    let (dir, note) = (ctx.host.state.join(DIR), note(ctx.host, conversation));
    let make = || {
        make_private(&dir)?;
        let opened = Dir::open(&dir)?.filled_for(ctx.identity);
        for entry in opened.entries()? {
            let modified = dir.join(&entry.name).metadata().and_then(|it| it.modified());
            if modified.is_ok_and(|it| it.elapsed().is_ok_and(|age| age > MAX_AGE)) {
                disk::default_if_missing(opened.remove(&entry.name))?;
            }
        }
        match opened.create(note.file_name().unwrap_or_default()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made.map(drop),
        }
    };
    make().map_err(Error::at(&note))?;
    let (at, script) = (ctx.dirs.own("cd"), ctx.dirs.own("cd.bash"));
    let [file, top] =
        [ctx.dirs.shown_at(&note, &at), ctx.workspace].map(|it| quoted([&*it.to_string_lossy()]));
    let text = format!("__pinfold_file={file} __pinfold_top={top}\n{}", include_str!("cd.bash"));
    ctx.out.mount(&note, &at, Right::Write, ORIGIN);
    ctx.out.file(&script, text, ORIGIN);
    ctx.out.set("BASH_ENV", script);
    Ok(())
}
