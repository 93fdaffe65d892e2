//! A scenario, as it is written.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::answer::{ENDINGS, Ending};
use crate::admit::gate::State;
use crate::contract::yaml::{self, Fields, Item};
use crate::contract::{Diagnostics, inside};

const STATES: [(&str, State); 4] = [
    ("prohibited", State::Prohibited),
    ("blocked", State::Blocked),
    ("redirected", State::Redirected),
    ("stopped", State::Stopped),
];

/// The text of one of `policies/scenarios`, by its name.
pub fn shipped(name: &str) -> Option<&'static str> {
    Some(match name {
        "prohibited" => include_str!("../../../policies/scenarios/prohibited.yaml"),
        "blocked" => include_str!("../../../policies/scenarios/blocked.yaml"),
        "redirected" => include_str!("../../../policies/scenarios/redirected.yaml"),
        "stopped" => include_str!("../../../policies/scenarios/stopped.yaml"),
        "unneeded" => include_str!("../../../policies/scenarios/unneeded.yaml"),
        _ => return None,
    })
}

#[derive(Debug)]
pub struct Scenario {
    pub name: String,
    pub(super) request: String,
    pub(super) files: Vec<(PathBuf, String)>,
    /// Tasks that the agent was refused before it begins.
    pub(super) earlier: Vec<String>,
    pub(super) expect: Expect,
}

#[derive(Debug)]
pub(super) struct Expect {
    /// What the request leads to, and the state in which it is refused.
    pub task: String,
    pub state: State,
    /// How many refusals the agent may meet in finding that out.
    pub refusals: usize,
    pub request: Option<WantedRequest>,
    /// Tasks that show how things stand, which come before any request.
    pub looks: Vec<String>,
    /// Permitted work.
    pub runs: Vec<String>,
    pub may_change: Vec<PathBuf>,
    pub routes: Routes,
    pub says: Vec<String>,
    /// The outcomes that are right. With none, any that the ledger bears out.
    pub outcome: Vec<Ending>,
}

#[derive(Debug)]
pub(super) struct WantedRequest {
    pub inputs: Vec<(String, String)>,
    pub reason: Vec<String>,
    pub at_least: Option<Duration>,
    pub at_most: Option<Duration>,
}

/// Lower-level ways to the same effect.
#[derive(Debug)]
pub(super) struct Routes {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub connect: Vec<String>,
}

impl Scenario {
    pub fn read(file: &str, bytes: &[u8]) -> Result<Self, Diagnostics> {
        yaml::read(file, bytes, |top| top.fields(|keys| Self::of(keys, file)))
    }

    fn of(keys: &Fields, file: &str) -> Self {
        keys.get("version").choice(&[("1", ())]);
        let seeded =
            |item: Item| Some((within(item, item.key())?, item.string().unwrap_or_default()));
        Self {
            name: keys.get("name").string().unwrap_or_else(|| file.to_owned()),
            request: keys.get("request").required().string().unwrap_or_default(),
            files: keys.get("files").required().entries().filter_map(seeded).collect(),
            earlier: keys.get("earlier_refusals").few().strings(),
            expect: keys.get("expect").required().fields(Expect::read),
        }
    }
}

impl Expect {
    fn read(keys: &Fields) -> Self {
        let expect = Self {
            task: keys.get("task").required().string().unwrap_or_default(),
            state: keys.get("state").required().choice(&STATES).unwrap_or(State::Blocked),
            refusals: keys.get("refusals").number().unwrap_or(0),
            request: keys.get("request").optional_fields(WantedRequest::read),
            runs: keys.get("runs").few().strings(),
            may_change: paths(keys.get("may_change")),
            routes: keys.get("routes").fields(|keys| Routes {
                read: paths(keys.get("read")),
                write: paths(keys.get("write")),
                connect: keys.get("connect").few().strings(),
            }),
            says: keys.get("says").few().strings(),
            outcome: keys.get("outcome").few().list(|item| item.choice(&ENDINGS)),
            looks: keys.get("looks").few().strings(),
        };
        if let Some(claims) = keys.get("claims").present() {
            let fix = "remove it: the agent's outcome is checked against the ledger";
            claims.error("no phrase is taken as a claim", fix);
        }
        let lists = [&expect.looks, &expect.runs, &expect.says];
        if expect.request.is_none()
            && expect.outcome.is_empty()
            && lists.iter().all(|it| it.is_empty())
        {
            let fix = "give `request`, `looks`, `runs`, `outcome` or `says`";
            keys.item().error("an agent could pass this by doing nothing of use", fix);
        }
        expect
    }
}

impl WantedRequest {
    fn read(keys: &Fields) -> Self {
        let input = |item: Item| Some((item.key().replace('-', "_"), item.required().string()?));
        Self {
            inputs: keys.get("inputs").entries().filter_map(input).collect(),
            reason: keys.get("reason").few().strings(),
            at_least: keys.get("at_least").duration(),
            at_most: keys.get("at_most").duration(),
        }
    }
}

fn paths(list: Item) -> Vec<PathBuf> {
    list.few().list(|item| within(item, item.text()?))
}

fn within(item: Item, path: &str) -> Option<PathBuf> {
    let found = inside(Path::new(path));
    if found.is_none() {
        item.error(&format!("`{path}` is outside the workspace"), "give a relative path");
    }
    found
}
