//! Findings that join two nodes through a file which one can write and the other runs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Draft, Rule, Severity, listed};
use crate::admit::policy::{Access, NameRules};
use crate::contract::plan::NodeId;
use crate::tools::audit::analysis::{ContractAnalysis, LaneVerdicts};
use crate::tools::audit::reach::{EffectiveAccess, egress, is_open};

pub(super) fn find<'a>(analysis: &'a ContractAnalysis) -> Vec<Draft<'a>> {
    let reaches_out = |id| egress(analysis.grants(id)).next().is_some();
    let holds_secret = |id| !analysis.secrets(id).is_empty();
    let can_be_steered = |id| {
        id != analysis.whole.shell && !analysis.grants(id).unconfined && !analysis.is_fixed(id)
    };
    let writers = |lane, is_one: &dyn Fn(NodeId) -> bool| {
        Writers::new(
            analysis,
            lane,
            analysis.actors().filter(|id| can_be_steered(*id) && is_one(*id)),
        )
    };
    let mut safe = writers(&analysis.agent, &|id| analysis.is_agents(id));
    let mut online = writers(&analysis.human, &reaches_out);
    let mut entrusted = writers(&analysis.human, &holds_secret);

    let mut drafts = Vec::new();
    for id in analysis.actors() {
        if !analysis.is_agents(id) {
            drafts.extend(safe.against(id).map(|link| rewrites(analysis, &link)));
        }
        // A task that has both by itself has a finding of its own.
        let link = match (holds_secret(id), reaches_out(id)) {
            (true, false) => online.against(id).map(|link| (id, link.writer, link)),
            (false, true) => entrusted.against(id).map(|link| (link.writer, id, link)),
            _ => None,
        };
        drafts.extend(link.map(|(holder, sender, link)| joins(analysis, holder, sender, &link)));
    }
    drafts
}

/// Whether a stranger or an agent could be behind what a node writes.
fn is_exposed(analysis: &ContractAnalysis, id: NodeId) -> bool {
    analysis.is_agents(id) || egress(analysis.grants(id)).any(is_open)
}

/// `writer` can change `files`, which `runner` runs.
struct Link<'a> {
    writer: NodeId,
    runner: NodeId,
    files: Vec<&'a PathBuf>,
}

impl Link<'_> {
    fn words(&self, analysis: &ContractAnalysis) -> String {
        let files = listed(self.files.iter().map(|file| file.display()));
        format!("can write {files}, and so choose what `{}` runs", analysis.name(self.runner))
    }
}

fn rewrites<'a>(analysis: &'a ContractAnalysis, link: &Link) -> Draft<'a> {
    let (id, grants) = (link.runner, analysis.grants(link.runner));
    let secrets = analysis.secrets(id);
    let (severity, with) = if grants.unconfined {
        (Severity::High, " with no sandbox".to_owned())
    } else if !secrets.is_empty() {
        (Severity::High, format!(" with {}", listed(secrets.iter().map(|it| &it.name))))
    } else if !grants.network.is_empty() {
        (
            Severity::Medium,
            format!(" with a way to {}", listed(grants.network.iter().map(|to| &to.value))),
        )
    } else if grants.shares_nothing {
        (Severity::Medium, " with grants above the ceiling".to_owned())
    } else {
        (Severity::Low, String::new())
    };
    Draft {
        rule: Rule::SafeTaskRewrites,
        severity,
        node: Some(id),
        thing: None,
        message: format!(
            "`{}`, which agents may run, {}{with}.",
            analysis.name(link.writer),
            link.words(analysis)
        ),
        at: analysis.command_line(id),
    }
}

fn joins<'a>(
    analysis: &'a ContractAnalysis,
    holder: NodeId,
    sender: NodeId,
    link: &Link,
) -> Draft<'a> {
    let secrets = analysis.secrets(holder);
    let is_grave = is_exposed(analysis, link.writer);
    let message = format!(
        "`{}` {}. `{}` holds {}, and `{}` can reach {}.",
        analysis.name(link.writer),
        link.words(analysis),
        analysis.name(holder),
        listed(secrets.iter().map(|it| &it.name)),
        analysis.name(sender),
        listed(egress(analysis.grants(sender))),
    );
    Draft {
        rule: Rule::SecretViaFile,
        severity: if is_grave { Severity::High } else { Severity::Medium },
        node: Some(link.runner),
        thing: None,
        message,
        at: analysis.command_line(link.runner),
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
}

impl<'a> Writers<'a> {
    fn new(
        analysis: &'a ContractAnalysis,
        lane: &'a LaneVerdicts,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Self {
        let mut ruled = HashMap::<_, Vec<_>>::new();
        let mut names = Vec::new();
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_cached_key(|id| !is_exposed(analysis, *id));
        for id in nodes {
            let grants = &lane.derived[id].grants;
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
        Self { analysis, lane, ruled, known: HashMap::new(), names }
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

    /// `runner` is never one of these nodes itself.
    fn against(&mut self, runner: NodeId) -> Option<Link<'a>> {
        let (workspace, files) = (self.analysis.workspace(), &self.analysis.runs[runner].files);
        let writer = files.iter().find_map(|file| self.first(&workspace.join(file)))?;
        let files = files.iter().filter(|file| self.can_write(writer, &workspace.join(file)));
        Some(Link { writer, runner, files: files.collect() })
    }
}
