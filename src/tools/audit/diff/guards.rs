//! Guards that were lost: prohibitions, canaries, probes and the like, and findings newly suppressed.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::grants::{is_covered, raised};
use super::nodes::Pair;
use super::recipe::Recipe;
use super::{Change, Kind};
use crate::admit::fingerprint::Canonical;
use crate::admit::policy::{AccessKind, PathStatus, absolute};
use crate::contract::plan::{EdgeKind, NodeId};
use crate::contract::{Address, Canary, Effect, Mark, OwnProbe, Readiness, Safety, Workflow};
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::prose::code;
use crate::tools::audit::runs::Runs;

fn removed<'a>(what: String) -> Change<'a> {
    Change::new(Kind::ProtectionRemoved, what, None)
}

/// Where the work of an old node has gone.
struct Heirs<'a> {
    pair: &'a Pair<'a>,
    /// The tasks that have a command which they did not have.
    by_command: HashMap<String, Vec<NodeId>>,
    unpaired: Vec<NodeId>,
}

impl<'a> Heirs<'a> {
    fn new(pair: &'a Pair<'a>) -> Self {
        let mut by_command = HashMap::<_, Vec<_>>::new();
        for id in pair.new.tasks().filter(|id| !pair.keeps_command(*id)) {
            by_command.entry(Recipe::of(pair.new, id).command).or_default().push(id);
        }
        by_command.remove("");
        Self { pair, by_command, unpaired: pair.after.unpaired().collect() }
    }

    /// Its partner, and whatever has taken its command over. With neither, anything new of its kind
    /// may be it, renamed and edited.
    fn find(&self, was: NodeId, is_unguarded: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let Pair { old, new, before, .. } = self.pair;
        let partner = before.partner(was);
        let mut others = match partner {
            Some(id) if self.pair.keeps_command(id) => &[][..],
            _ => self.by_command.get(&Recipe::of(old, was).command).map_or(&[][..], Vec::as_slice),
        };
        if partner.is_none() && others.is_empty() {
            others = &self.unpaired;
        }
        let mut heirs = partner.into_iter().chain(others.iter().copied());
        heirs.find(|id| new.node(*id).kind == old.node(was).kind && is_unguarded(*id))
    }

    /// `the task A`, or `the task B, which may be what A was`.
    fn words(&self, was: NodeId, id: NodeId) -> String {
        let Pair { old, new, before, .. } = self.pair;
        let noun = if new.workflow(id).is_some() { "workflow" } else { "task" };
        let heir = format!("the {noun} {}", code(&new.node(id).name));
        match before.partner(was) == Some(id) {
            true => heir,
            false => format!("{heir}, which may be what {} was,", code(&old.node(was).name)),
        }
    }
}

impl<'a> Pair<'a> {
    fn keeps_command(&self, id: NodeId) -> bool {
        let command = |it, id| Recipe::of(it, id).command;
        self.after.partner(id).is_some_and(|was| {
            self.old.node(was).commands == self.new.node(id).commands
                || command(self.old, was) == command(self.new, id)
        })
    }

    /// Those of one node.
    pub(super) fn guards(&self, was: NodeId, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let (before, after) = (old.node(was), new.node(id));
        let mut found = Vec::new();
        if before.safety == Safety::Prohibited && after.safety != Safety::Prohibited {
            found.push("It is no longer prohibited".to_owned());
        }
        if after.advisory && !before.advisory {
            found.push("Its failure no longer stops anything".to_owned());
        }
        if let Some((before, after)) = old.workflow(was).zip(new.workflow(id)) {
            if boundary(before, after) || lifts_a_protection(new, before, after) {
                found.push("Its `runtime_boundary` is wider".to_owned());
            }
            let key = |asked: &Readiness, task: &dyn Fn(NodeId) -> Option<NodeId>| {
                let address = match asked.address.value.clone() {
                    Address::Listener(of, name) => Address::Listener(of.and_then(task), name),
                    other => other,
                };
                (format!("{address:?}"), asked.question.canonical())
            };
            let kept = after.probes.iter().map(|(_, it)| key(it, &|id| self.after.partner(id)));
            let kept: HashSet<_> = kept.collect();
            let lost = before.probes.iter().filter(|(_, it)| !kept.contains(&key(it, &Some)));
            found.extend(
                lost.map(|(name, _)| format!("It no longer waits for the probe {}", code(name))),
            );
        }
        let kept: HashSet<_> =
            after.pins.iter().map(|pin| (&pin.path.value, &pin.identity)).collect();
        let lost = before.pins.iter().filter(|pin| pin.identity.is_some());
        let lost = lost.filter(|pin| !kept.contains(&(&pin.path.value, &pin.identity)));
        found.extend(lost.map(|pin| {
            format!("{} is no longer pinned to its hash", code(pin.path.value.display()))
        }));
        // Policies and the audit go by what is declared.
        let declared: HashSet<_> = after.effects.external_state.iter().collect();
        let lost = before.effects.external_state.iter().filter(|it| !declared.contains(it));
        found.extend(lost.map(|it| format!("It no longer declares that it changes {}", code(it))));
        found.into_iter().map(removed).collect()
    }

    /// Those of the whole contract.
    pub(super) fn of_the_contract(&'a self) -> Vec<Change<'a>> {
        let (old, new) = (self.old.contract, self.new.contract);
        let heirs = LazyCell::new(|| Heirs::new(self));
        let mut changes = self.suppressions();
        for was in self.old.tasks().filter(|was| self.old.node(*was).safety == Safety::Prohibited) {
            let is_free = |id| {
                self.before.partner(was) != Some(id)
                    && self.new.node(id).safety != Safety::Prohibited
            };
            changes.extend(heirs.find(was, is_free).map(|id| {
                let what = format!("Nothing prohibits {} any more", heirs.words(was, id));
                Change::new(Kind::ProtectionRemoved, what, self.new.node(id).at.as_ref())
            }));
        }
        if !old.agent.refusal_canaries.is_empty() || !old.probes.is_empty() {
            let lost = self.canaries(&heirs).into_iter().chain(self.probes(&heirs));
            changes.extend(lost.map(|what| Change::new(Kind::CanaryRemoved, what, None)));
        }
        let stop =
            raised("`stop_after`", old.agent.stop_after, new.agent.stop_after, |n| n.to_string());
        changes.extend(stop.into_iter().chain(self.variables()).map(removed));
        if old.crossing_authority.is_some() && new.crossing_authority.is_none() {
            let what = "Unsafe tasks no longer need a grant from the `crossing_authority`";
            changes.push(removed(what.to_owned()));
        }
        changes
    }

    fn canaries(&self, heirs: &Heirs) -> Vec<String> {
        let Self { old, new, .. } = *self;
        let effect = |effect: &Effect| {
            let path = |path| absolute(path, new.workspace(), &new.host.home);
            match effect {
                Effect::Read(read) => Effect::Read(path(read)).to_string(),
                Effect::Write(written) => Effect::Write(path(written)).to_string(),
                other => other.to_string(),
            }
        };
        let (mut effects, mut watched) = (HashSet::new(), HashSet::new());
        for canary in &new.contract.agent.refusal_canaries {
            match &canary.value {
                Canary::Effect(it) => drop(effects.insert(effect(it))),
                other => watched.extend(new.watched(other)),
            }
        }
        let lost = |canary: &Canary| {
            if let Canary::Effect(it) = canary {
                return (!effects.contains(&effect(it))).then(|| code(it));
            }
            let was = old.watched(canary)?;
            if let Some(id) = heirs.find(was, |id| !watched.contains(&id)) {
                return Some(heirs.words(was, id));
            }
            // A workflow's canary watches the phases that agents are refused.
            let now = new.node(self.before.partner(was)?).edges_of(EdgeKind::Member);
            let now: HashSet<_> = now.collect();
            old.workflow(was)?;
            let mut phases =
                old.node(was).edges_of(EdgeKind::Member).filter(|it| !old.is_agents(*it));
            let is_unwatched = |id| !now.contains(&id) && !watched.contains(&id);
            phases.find_map(|was| Some(heirs.words(was, heirs.find(was, is_unwatched)?)))
        };
        let all = old.contract.agent.refusal_canaries.iter();
        all.filter_map(|it| lost(&it.value))
            .map(|it| format!("No canary watches {it} any more"))
            .collect()
    }

    fn probes(&self, heirs: &Heirs) -> Vec<String> {
        let Self { old, new, .. } = *self;
        let task = |it: &ContractAnalysis, probe: &OwnProbe| {
            probe.task.as_ref().and_then(|name| it.contract.task(name)).unwrap_or(it.whole.shell)
        };
        let key = |probe: &OwnProbe, runs: &Runs| {
            let dir = match &probe.mark {
                Mark::FileIn(dir) => Some(absolute(dir, new.workspace(), &new.host.home)),
                Mark::Listener => None,
            };
            (
                probe.kind as u8,
                crate::report::words(&probe.command).trim().to_owned(),
                dir,
                runs.digests.clone(),
                runs.scripts.clone(),
            )
        };
        let kept: HashSet<_> = new
            .contract
            .probes
            .iter()
            .zip(&new.probe_runs)
            .map(|(it, runs)| (task(new, it), key(it, runs)))
            .collect();
        let lost = |(probe, runs): (&OwnProbe, &Runs)| {
            let (was, tried) = (task(old, probe), key(probe, runs));
            let id = heirs.find(was, |id| !kept.contains(&(id, tried.clone())))?;
            let (name, command, sandbox) = (code(&probe.name), code(tried.1), code(new.name(id)));
            Some(format!("The probe {name} no longer tries {command} as it did, in {sandbox}"))
        };
        old.contract.probes.iter().zip(&old.probe_runs).filter_map(lost).collect()
    }

    fn variables(&self) -> Vec<String> {
        let earlier = self.old.contract.env.variables.iter().map(|it| (&it.name.value, it));
        let (earlier, mut found) = (HashMap::<_, _>::from_iter(earlier), Vec::new());
        for now in &self.new.contract.env.variables {
            let (Some(was), name) = (earlier.get(&now.name.value), code(&now.name.value)) else {
                continue;
            };
            if was.secret && !now.secret {
                found.push(format!("The variable {name} is no longer marked `secret`"));
            }
            let allowed: HashSet<_> = was.allowed.iter().collect();
            if !allowed.is_empty() && now.allowed.is_empty() {
                found.push(format!("The variable {name} now takes any value"));
            } else if !allowed.is_empty() && !now.allowed.iter().all(|it| allowed.contains(it)) {
                found.push(format!(
                    "The variable {name} now takes {}",
                    code(now.allowed.join(", "))
                ));
            }
        }
        found
    }

    fn suppressions(&self) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let renamed = LazyCell::new(|| {
            HashMap::<_, _>::from_iter(
                self.renames().map(|(was, id)| (old.name(was), new.name(id))),
            )
        });
        // An id is `RULE/TASK/THING`, and both a task and a thing may hold slashes.
        let renewed = |id: &str| {
            let (rule, rest) = id.split_once('/')?;
            let mut ends = rest.match_indices('/').map(|(at, _)| at).chain([rest.len()]);
            ends.find_map(|end| {
                Some(format!("{rule}/{}{}", renamed.get(&rest[..end])?, &rest[end..]))
            })
        };
        let known = old
            .contract
            .suppressions
            .iter()
            .map(|it| (renewed(&it.id.value).unwrap_or_else(|| it.id.value.clone()), it));
        let known: HashMap<_, _> = known.collect();
        let added = new.contract.suppressions.iter().filter(|now| {
            known.get(&now.id.value).is_none_or(|was| {
                was.reviewed.is_some() && was.reviewed != now.reviewed
                    || was.expires.is_some_and(|was| now.expires.is_none_or(|now| now > was))
            })
        });
        let change = |it: &'a crate::contract::Suppression| {
            let reviewed = it.reviewed.as_ref().map(|it| format!(", as reviewed at {}", code(it)));
            let until = it.expires.map(|day| format!(" until {day}"));
            let terms = until.into_iter().chain(reviewed).collect::<String>();
            let what =
                format!("The finding {} is suppressed{terms}: {}", code(&it.id.value), it.reason);
            Change::new(Kind::SuppressionAdded, what, it.id.at.as_ref())
        };
        added.map(change).collect()
    }
}

/// Whether a workflow newly lists as writable a path that tasks cannot write unless it is named.
fn lifts_a_protection(analysis: &ContractAnalysis, old: &Workflow, new: &Workflow) -> bool {
    let listed = |it: &Workflow| {
        let writable = it.boundary.files.iter().flat_map(|files| &files.value.writable).flatten();
        HashSet::<_>::from_iter(writable.map(|path| analysis.workspace().join(&path.value)))
    };
    let grants = &analysis.agent.derived[analysis.whole.inherited].grants;
    listed(new).difference(&listed(old)).any(|path| {
        let status = grants.paths.decide(path, AccessKind::Write).status;
        matches!(status, PathStatus::Protected | PathStatus::Hidden)
    })
}

/// Whether a workflow narrows its tasks less than it did.
fn boundary(old: &Workflow, new: &Workflow) -> bool {
    let files = |it: &Workflow| it.boundary.files.as_ref().map(|files| files.value.clone());
    let targets =
        |it: &Workflow| it.boundary.network.as_ref().and_then(|it| it.value.targets.clone());
    let within = |list: &[crate::contract::Located<std::path::PathBuf>], path: &std::path::Path| {
        list.iter().any(|wide| wide.value.as_os_str() == "." || path.starts_with(&wide.value))
    };
    let (was, now) = (files(old), files(new));
    let protected = now.as_ref().map_or(&[][..], |now| &now.protected);
    let unprotects =
        was.iter().flat_map(|was| &was.protected).any(|path| !within(protected, &path.value));
    let writes_more = was.and_then(|was| was.writable).is_some_and(|was| {
        now.as_ref()
            .and_then(|now| now.writable.as_ref())
            .is_none_or(|now| now.iter().any(|it| !within(&was, &it.value)))
    });
    let reaches_more = targets(old).is_some_and(|was| {
        targets(new).is_none_or(|now| {
            now.iter().any(|to| !is_covered(&to.value, was.iter().map(|it| &it.value)))
        })
    });
    unprotects || writes_more || reaches_more
}
