//! `probes`: the contract's own controls and assertions, which `prove` runs.

use std::path::PathBuf;

use super::scope::Scope;
use super::yaml::{Fields, Item};
use super::{Command, Location};
use crate::verdict::Kind;

#[derive(Clone, Debug)]
pub struct OwnProbe {
    pub name: String,
    pub at: Location,
    pub kind: Kind,
    /// The task whose sandbox it runs in, or `None` for the agent's own shell.
    pub task: Option<String>,
    pub command: Command,
    pub mark: Mark,
}

/// The effect by which the supervisor sees that the command got through.
#[derive(Clone, Debug)]
pub enum Mark {
    /// A file in this directory, under a name that the supervisor chooses.
    FileIn(PathBuf),
    /// A connection to a port on the host's loopback.
    Listener,
}

impl OwnProbe {
    pub(super) fn read_all(probes: Item, scope: &Scope) -> Vec<Self> {
        probes.entries().filter_map(|item| item.fields(|keys| Self::read(keys, scope))).collect()
    }

    fn read(keys: &Fields, scope: &Scope) -> Option<Self> {
        keys.accept(&["description"]);
        let kinds = [("control", Kind::Control), ("assertion", Kind::Assertion)];
        let kind = keys.get("kind").required().choice(&kinds);
        let task = scope.tasks.name(keys.get("task"));
        let run = keys.get("run").required().text();
        let effect = keys.get("effect").required();
        let mark = if effect.is_map() {
            effect
                .fields(|keys| scope.path(keys.get("file_in").required()))
                .map(|dir| Mark::FileIn(dir.value))
        } else {
            effect.parsed_by(listener).map(|mark| mark.value)
        };
        let (name, at) = (keys.item().key().to_owned(), keys.item().key_at().clone());
        Some(Self {
            name,
            at,
            kind: kind?,
            task,
            command: Command::shell(run?, scope.member),
            mark: mark?,
        })
    }
}

fn listener(text: &str) -> Result<Mark, &'static str> {
    (text == "listener").then_some(Mark::Listener).ok_or("write `listener` or `{file_in: FOLDER}`")
}
