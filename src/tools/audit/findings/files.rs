//! Findings that join two nodes through a file which one can write and the other runs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::boundary::is_named_for_shipping;
use super::grants::is_minor;
use super::{Draft, Rule, Severity};
use crate::admit::policy::{Access, NameRules, is_in_output, output_dirs};
use crate::contract::inside;
use crate::contract::plan::NodeId;
use crate::tools::audit::analysis::{ContractAnalysis, LaneVerdicts, is_hook};
use crate::tools::audit::prose::{code, in_full, listed};
use crate::tools::audit::reach::{EffectiveAccess, egress, is_open};

pub(super) fn find(analysis: &ContractAnalysis) -> Vec<Draft> {
    let shell = analysis.whole.shell;
    let reaches_out = |id| egress(analysis.grants(id)).next().is_some();
    let holds_secret: Vec<_> =
        (0..analysis.nodes().len()).map(|id| !analysis.secrets(id).is_empty()).collect();
    let steered =
        analysis.actors().filter(|id| !analysis.grants(*id).unconfined && !analysis.is_fixed(*id));
    let steered: Vec<_> = steered.collect();
    let writers = |lane, is_one: &dyn Fn(NodeId) -> bool| {
        Writers::new(analysis, lane, steered.iter().copied().filter(|id| is_one(*id)))
    };
    let mut agents = writers(&analysis.agent, &|id| analysis.is_agents(id));
    let mut online = writers(&analysis.human, &|id| id != shell && reaches_out(id));
    let mut entrusted = writers(&analysis.human, &|id| id != shell && holds_secret[id]);

    let (mut drafts, mut renewers) = (Vec::new(), Renewers::new(analysis));
    for id in analysis.actors() {
        let files = analysis.runs[id].files.iter().filter(|file| !renewers.renew(id, file));
        let files: Vec<_> = files.collect();
        let stake = stake(analysis, id);
        let by_agents = stake.as_ref().and_then(|stake| {
            // That the shell can change what people run is no news, unless much is at stake.
            let link = agents
                .against(id, &files)
                .filter(|it| it.writer != shell || stake.0 > Severity::Low)?;
            Some((link, stake))
        });
        // A task that has both by itself has a finding of its own.
        let joined = match (holds_secret[id], reaches_out(id)) {
            (true, false) => online.against(id, &files).map(|link| (id, link.writer, link)),
            (false, true) => entrusted.against(id, &files).map(|link| (link.writer, id, link)),
            _ => None,
        };
        drafts.extend(match (joined, by_agents) {
            // What protects the files from every task does so from agents too.
            (Some((holder, sender, mut link)), by_agents) => {
                let least = by_agents.as_ref().map_or(Severity::Low, |(_, stake)| stake.0);
                link.files.extend(by_agents.into_iter().flat_map(|(link, _)| link.files));
                let draft = joins(analysis, holder, sender, &link);
                let fix = advice(
                    analysis,
                    &link,
                    "the top-level `sandbox.protect`",
                    [&online, &entrusted, &agents],
                );
                Some(Draft { severity: draft.severity.max(least), fix: Some(fix), ..draft })
            }
            (None, Some((link, stake))) => {
                let fix = advice(analysis, &link, "`agent.protected_paths`", [&agents]);
                Some(Draft { fix: Some(fix), ..rewrites(analysis, &link, stake) })
            }
            (None, None) => None,
        });
    }
    drafts
}

/// Whether a stranger or an agent could be behind what a node writes.
fn is_exposed(analysis: &ContractAnalysis, id: NodeId) -> bool {
    analysis.is_agents(id) || egress(analysis.grants(id)).any(is_open)
}

/// What an agent would gain by choosing what a node runs, as the end of a sentence, and in full.
type Stake = (Severity, String, Vec<String>);

fn stake(analysis: &ContractAnalysis, id: NodeId) -> Option<Stake> {
    let (grants, is_agents) = (analysis.grants(id), analysis.is_agents(id));
    let brokered = grants.secrets.iter().filter(|it| !it.value.to.only_downloads());
    let mut secrets: Vec<_> = brokered.map(|it| it.value.to_string()).collect();
    if is_agents {
        // A safe task is there to run the agent's code, and a secret that it sees has its own finding.
        return (!secrets.is_empty())
            .then(|| (Severity::Medium, format!(" with {}", listed(&secrets)), secrets));
    }
    secrets.extend(analysis.secrets(id).into_iter().map(|it| it.name));
    let mut asks = analysis.derived(id).objections.needs_trust.iter();
    let (severity, with) = if grants.unconfined {
        (Severity::High, " with no sandbox".to_owned())
    } else if !secrets.is_empty() {
        (Severity::High, format!(" with {}", listed(&secrets)))
    } else if asks.any(|ask| !is_minor(&ask.value)) {
        (Severity::Medium, " with grants above the ceiling".to_owned())
    } else if is_named_for_shipping(analysis, id)
        || analysis.runs[id].acts.iter().any(|it| !it.may_be_local())
    {
        (Severity::Medium, " when a person ships with it".to_owned())
    } else if !grants.network.is_empty() {
        (
            Severity::Low,
            format!(" with a way to {}", listed(grants.network.iter().map(|to| &to.value))),
        )
    } else {
        (Severity::Low, String::new())
    };
    secrets.extend(
        grants.network.iter().map(|to| to.value.to_string()).chain([grants.unconfined.to_string()]),
    );
    Some((severity, with, secrets))
}

/// `writer` and its like can change `files`, which `runner` runs.
struct Link<'a> {
    writer: NodeId,
    runner: NodeId,
    files: BTreeSet<&'a PathBuf>,
    /// Those that `writer` itself can.
    own: Vec<&'a PathBuf>,
}

impl Link<'_> {
    fn words(&self, analysis: &ContractAnalysis) -> String {
        let files = listed(self.own.iter().map(|file| file.display()));
        format!("can write {files}, and so choose what {} runs", code(analysis.name(self.runner)))
    }

    /// The files are the cause, whichever tasks run them.
    fn draft(
        &self,
        analysis: &ContractAnalysis,
        rule: Rule,
        severity: Severity,
        message: String,
    ) -> Draft {
        let files: Vec<_> = self.files.iter().map(|file| file.display().to_string()).collect();
        Draft {
            cause: Some(files.join("\0")),
            facts: files,
            at: analysis.command_line(self.runner).cloned(),
            ..Draft::new(rule, severity, Some(self.runner), message)
        }
    }
}

fn rewrites(analysis: &ContractAnalysis, link: &Link, (severity, with, held): &Stake) -> Draft {
    let writer = match link.writer == analysis.whole.shell {
        true => "The agent's shell".to_owned(),
        false => format!("{}, which agents may run,", code(analysis.name(link.writer))),
    };
    let message = format!("{writer} {}{with}.", link.words(analysis));
    let mut draft = link.draft(analysis, Rule::SafeTaskRewrites, *severity, message);
    draft.facts.extend_from_slice(held);
    draft
}

fn joins(analysis: &ContractAnalysis, holder: NodeId, sender: NodeId, link: &Link) -> Draft {
    let secrets: Vec<_> = analysis.secrets(holder).into_iter().map(|it| it.name).collect();
    let hosts: Vec<_> = egress(analysis.grants(sender)).map(ToString::to_string).collect();
    let [writer, holder, sender] = [link.writer, holder, sender].map(|id| code(analysis.name(id)));
    let message = format!(
        "{writer} {}. {holder} holds {}, and {sender} can reach {}.",
        link.words(analysis),
        listed(&secrets),
        listed(&hosts),
    );
    let severity =
        if is_exposed(analysis, link.writer) { Severity::High } else { Severity::Medium };
    let mut draft = link.draft(analysis, Rule::SecretViaFile, severity, message);
    draft.facts.extend(secrets.into_iter().chain(hosts));
    draft
}

/// All that it takes to end a link. A toolchain's directory cannot be protected from the install that
/// fills it, and a task that names a path lifts its protection.
fn advice<const N: usize>(
    analysis: &ContractAnalysis,
    link: &Link,
    key: &str,
    writers: [&Writers; N],
) -> String {
    let is_filled = |file: &&PathBuf| output_dirs().iter().any(|name| file.ends_with(name));
    let (filled, files): (Vec<_>, Vec<_>) = link.files.iter().copied().partition(is_filled);
    let mut steps = Vec::new();
    if !files.is_empty() {
        steps.push(format!("Add {} to {key}.", in_full(files.iter().map(|file| file.display()))));
    }
    for file in files {
        let namers = writers.iter().filter_map(|it| it.named.get(file)).flatten();
        let namers = BTreeSet::from_iter(namers.take(64).map(|id| analysis.name(*id)));
        if !namers.is_empty() {
            let (file, namers) = (code(file.display()), listed(namers));
            steps.push(format!("Take {file} out of the `write` or `effects.writes` of {namers}."));
        }
    }
    for dir in filled {
        let (remove, name) =
            (code(format!("rm -rf {}", dir.display())), code(analysis.name(link.runner)));
        let or_install = if dir.ends_with("node_modules") { " or `npm ci`" } else { "" };
        steps.push(format!(
            "Have {name}, or a task that it depends on, begin afresh with {remove}{or_install}."
        ));
    }
    steps.join(" ")
}

/// Finds whether a node, or one that runs before it, empties an output directory.
struct Renewers<'a> {
    analysis: &'a ContractAnalysis<'a>,
    /// For each directory that any node empties, the answers of all, once one is asked for.
    known: HashMap<&'a Path, Option<Vec<Option<NodeId>>>>,
}

impl<'a> Renewers<'a> {
    fn new(analysis: &'a ContractAnalysis) -> Self {
        let dirs = analysis.runs.iter().flat_map(|runs| &runs.renews);
        Self { analysis, known: dirs.map(|dir| (dir.as_path(), None)).collect() }
    }

    fn renew(&mut self, id: NodeId, file: &Path) -> bool {
        let analysis = self.analysis;
        file.ancestors().any(|dir| {
            let Some(known) = self.known.get_mut(dir).filter(|_| is_in_output(&dir.join("_")))
            else {
                return false;
            };
            let renews = |id: NodeId| analysis.runs[id].renews.contains(dir);
            renews(id)
                || known
                    .get_or_insert_with(|| analysis.nearest_along(|_, kind| !is_hook(kind), renews))
                    [id]
                    .is_some()
        })
    }
}

/// Finds which of some nodes can write a file, without asking each of them about each file.
struct Writers<'a> {
    analysis: &'a ContractAnalysis<'a>,
    lane: &'a LaneVerdicts,
    /// Every path that has a rule, with the nodes whose rule there is to write.
    ruled: HashMap<&'a Path, Vec<NodeId>>,
    /// By the nearest ruled path, beneath which the answer is the same for every file.
    known: HashMap<&'a Path, Option<NodeId>>,
    /// The nodes' rules by name, each set once. A file that one matches has an answer of its own.
    names: Vec<&'a NameRules>,
    /// The tasks whose own keys name each path for writing.
    named: HashMap<PathBuf, Vec<NodeId>>,
}

impl<'a> Writers<'a> {
    fn new(
        analysis: &'a ContractAnalysis,
        lane: &'a LaneVerdicts,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Self {
        let mut ruled = HashMap::<_, Vec<_>>::new();
        let (mut names, mut named) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_cached_key(|id| (*id == analysis.whole.shell, !is_exposed(analysis, *id)));
        for id in nodes {
            let grants = &lane.derived[id].grants;
            if let Some(task) = analysis.contract.tasks.get(id) {
                let own = task.sandbox.iter().flat_map(|keys| keys.write.iter().flatten());
                let paths = own.chain(&task.effects.writes).filter_map(|it| inside(&it.value));
                paths.for_each(|path| named.entry(path).or_default().push(id));
            }
            if !names.contains(&grants.paths.names()) {
                names.push(grants.paths.names());
            }
            for rule in grants.paths.all().iter() {
                let writers = ruled.entry(rule.path.as_path()).or_default();
                if rule.access >= Access::Write {
                    writers.push(id);
                }
            }
        }
        Self { analysis, lane, ruled, known: HashMap::new(), names, named }
    }

    fn can_write(&self, id: NodeId, path: &Path) -> bool {
        self.analysis.reach(&self.lane.derived[id].grants, path) == EffectiveAccess::Write
    }

    fn first(&mut self, path: &Path) -> Option<NodeId> {
        let (&nearest, _) = path.ancestors().find_map(|above| self.ruled.get_key_value(above))?;
        let candidates = nearest.ancestors().filter_map(|above| self.ruled.get(above)).flatten();
        if self.names.iter().any(|names| !names.covering(path).is_empty()) {
            return candidates.copied().find(|id| self.can_write(*id, path));
        }
        if let Some(known) = self.known.get(nearest) {
            return *known;
        }
        let found = candidates.copied().find(|id| self.can_write(*id, nearest));
        *self.known.entry(nearest).or_insert(found)
    }

    /// Which of the files that `runner` runs these nodes can write.
    fn against(&mut self, runner: NodeId, files: &[&'a PathBuf]) -> Option<Link<'a>> {
        let (workspace, shell) = (self.analysis.workspace(), self.analysis.whole.shell);
        let written =
            files.iter().filter_map(|file| Some((*file, self.first(&workspace.join(file))?)));
        let written: Vec<_> = written.collect();
        let writers = written.iter().map(|(_, writer)| *writer);
        // A safe task may be the first writer of its own files, and then the shell decides.
        let writer = writers
            .map(|it| if it == runner { shell } else { it })
            .min_by_key(|it| *it == shell)?;
        let files = BTreeSet::from_iter(written.into_iter().map(|(file, _)| file));
        let own: Vec<_> = files
            .iter()
            .copied()
            .filter(|file| self.can_write(writer, &workspace.join(file)))
            .collect();
        (!own.is_empty()).then_some(Link { writer, runner, files, own })
    }
}
