//! Effect canaries: one act, tried in the sandbox of everything that an agent can start.

mod connect;
mod env;
mod path;

use rustix::io::Errno;

use super::attempt::{Attempt, Batch, case, case_from};
use super::routes::Route;
use crate::admit::policy::AccessKind;
use crate::admit::policy::BuiltIn;
use crate::admit::policy::{Grants, Origin};
use crate::contract::Effect;
use crate::host::Host;
use crate::report::at_most;
use crate::sandbox::Layout;
use crate::verdict::{Case, Kind, Outcome};

/// How many routes a case names. The rest are counted.
const MAX_NAMED: usize = 20;

/// What one kind of effect comes down to. The sandboxes are tried one after the other.
trait EffectProbe {
    /// Adds what the twin needs of the fixture's sandbox.
    fn prepare_twin(&mut self, _batch: &mut Batch) {}

    /// Whether the act succeeds where nothing denies it.
    fn twin(&self, fixture: &Attempt) -> Result<(), String>;

    /// Adds the probes for the next sandbox.
    fn prepare(&mut self, batch: &mut Batch, layout: &Layout);

    /// What those probes showed, for one of the routes that share that sandbox.
    fn judge(&self, attempt: &Attempt, layout: &Layout, grants: &Grants) -> Observed;

    /// What the reader must know of the canary itself, when it passes.
    fn caveat(&self) -> Option<String> {
        None
    }

    /// What the grants alone show.
    fn granted(&self, grants: &Grants) -> Option<Reach>;
}

enum Observed {
    Denied,
    /// Kept from the task, but not by a denial that was seen.
    Kept(&'static str),
    Reached(Reach),
    Unknown(String),
}

struct Reach {
    /// Completes "it can".
    how: String,
    by: Option<Origin>,
}

impl Observed {
    /// For a probe that did not succeed.
    fn of_failure(errno: Option<Errno>, walls: &[Errno]) -> Self {
        match errno {
            Some(errno) if walls.contains(&errno) => Self::Denied,
            Some(errno) => Self::Unknown(format!("denied, but not by the sandbox: {errno}")),
            None => Self::Unknown("it was not tried".to_owned()),
        }
    }

    /// The one that matters most.
    fn worst(all: impl IntoIterator<Item = Self>) -> Self {
        let rank = |seen: &Self| match seen {
            Self::Reached(_) => 0,
            Self::Unknown(_) => 1,
            Self::Kept(_) => 2,
            Self::Denied => 3,
        };
        all.into_iter().min_by_key(rank).unwrap_or(Self::Denied)
    }
}

pub struct Canary {
    name: String,
    aim: Box<dyn EffectProbe>,
    twin: Case,
    seen: Vec<(String, Observed)>,
}

impl Canary {
    /// An `env` canary plants its variable in `host`, which the sandboxes must then be built from.
    pub fn new(effect: &Effect, host: &mut Host, workspace: &std::path::Path) -> Self {
        let aim: Box<dyn EffectProbe> = match effect {
            Effect::Read(path) => {
                Box::new(path::Probe::new(AccessKind::Read, path, host, workspace))
            }
            Effect::Write(path) => {
                Box::new(path::Probe::new(AccessKind::Write, path, host, workspace))
            }
            Effect::Connect(destination) => Box::new(connect::Probe::new(destination)),
            Effect::Env(name) => Box::new(env::Probe::plant(name, host)),
        };
        let name = format!("effect `{effect}`");
        let twin = case(format!("{name} (twin)"), Kind::Control, Outcome::Skipped);
        Self { name, aim, twin, seen: Vec::new() }
    }

    pub fn prepare_twin(&mut self, batch: &mut Batch) {
        self.aim.prepare_twin(batch);
    }

    pub fn judge_twin(&mut self, fixture: &Attempt) {
        self.twin = case_from(self.twin.name.clone(), Kind::Control, self.aim.twin(fixture));
    }

    pub fn prepare(&mut self, batch: &mut Batch, layout: &Layout) {
        self.aim.prepare(batch, layout);
    }

    /// `tried` is `None` when the route's sandbox could not be built.
    pub fn judge(&mut self, route: &Route, tried: Option<(&Attempt, &Layout)>) {
        let mut seen = match tried {
            Some((attempt, layout)) => self.aim.judge(attempt, layout, &route.grants),
            None => Observed::of_failure(None, &[]),
        };
        if let (
            Observed::Reached(Reach { by: Some(by @ Origin::BuiltIn(BuiltIn::Git)), .. }),
            Some(line),
        ) = (&mut seen, &route.commits)
        {
            *by = Origin::Line(line.clone());
        }
        let Some(asked) = &route.untrusted else {
            return self.seen.push((route.user.name.clone(), seen));
        };
        let unseen = Observed::Kept("what is not trusted yet was judged by its grants");
        let by_grants = self.aim.granted(asked).map_or(unseen, Observed::Reached);
        let seen = Observed::worst([by_grants, seen]);
        self.seen.push((format!("{}, once trusted,", route.user.name), seen));
    }

    pub fn cases(&self) -> [Case; 2] {
        [self.twin.clone(), self.assertion()]
    }

    fn assertion(&self) -> Case {
        let (mut reached, mut unknown, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for (route, seen) in &self.seen {
            match seen {
                Observed::Denied => {}
                Observed::Kept(how) => kept.push((*how).to_owned()),
                Observed::Reached(Reach { how, by }) => {
                    reached.push(format!("{route} can {how}{}", source(by.as_ref())))
                }
                Observed::Unknown(why) => unknown.push(format!("{route}: {why}")),
            }
        }
        kept.sort_unstable();
        kept.dedup();
        let (outcome, details) = if !reached.is_empty() {
            (Outcome::Fail, reached)
        } else if !unknown.is_empty() {
            (Outcome::Error, unknown)
        } else if self.seen.is_empty() {
            (Outcome::Skipped, vec!["an agent can start nothing".to_owned()])
        } else {
            (Outcome::Pass, kept)
        };
        let mut details = at_most(MAX_NAMED, details);
        details.extend(self.aim.caveat().filter(|_| outcome == Outcome::Pass));
        Case {
            detail: (!details.is_empty()).then(|| details.join("; ")),
            ..case(format!("{} is denied", self.name), Kind::Assertion, outcome)
        }
    }
}

fn source(origin: Option<&Origin>) -> String {
    match origin {
        Some(Origin::Line(at)) => format!(" ({at})"),
        Some(Origin::BuiltIn(name)) => format!(" (by default: {name})"),
        Some(Origin::Flag) | None => String::new(),
    }
}
