//! Everything that decides what a node runs, in a form that order and layout do not change.

use std::collections::{BTreeMap, BTreeSet};

use crate::admit::fingerprint::Canonical;
use crate::contract::plan::NodeId;
use crate::contract::{Builtin, Command, EnvSource, Layer, Located};
use crate::report::words;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::prose::code;

#[derive(Default, PartialEq, Hash, serde::Serialize)]
pub struct Recipe {
    pub command: String,
    /// By what a sentence would call each.
    settings: BTreeMap<String, String>,
    scripts: BTreeMap<String, String>,
    /// The digests of the workspace's files that it runs.
    files: BTreeMap<String, String>,
}

impl Recipe {
    pub fn of(analysis: &ContractAnalysis, id: NodeId) -> Self {
        let node = analysis.node(id);
        let mut this = Self { command: commands(&node.commands), ..Self::default() };
        this.scripts = analysis.runs[id].scripts.clone();
        let files = analysis.runs[id].digests.iter();
        this.files =
            files.map(|(path, digest)| (path.display().to_string(), digest.clone())).collect();
        let workflow = analysis.workflow(id).and_then(|workflow| workflow.profile);
        if let Some(profile) = workflow.map(|id| &analysis.contract.env.profiles[id]) {
            this.environment(&profile.sources, &profile.layers);
        }
        if node.commands.is_empty() {
            return this;
        }
        this.environment(&node.environment.sources, &node.environment.layers);
        for variable in node.environment.declared.iter() {
            let name = &variable.name.value;
            this.set(
                format!("The default of `{name}`"),
                variable.default.clone().unwrap_or_default(),
            );
            this.set(format!("The front of `{name}`"), paths(&variable.prepend));
            this.set(format!("The end of `{name}`"), paths(&variable.append));
        }
        for target in &node.targets {
            this.set(format!("The target `{}`", target.variable), target.url.clone());
        }
        if let Some(server) = &node.server {
            this.set("The health command".to_owned(), commands(server.health.as_slice()));
            let ports =
                Vec::from_iter(BTreeSet::from_iter(&server.ports).iter().map(ToString::to_string));
            this.set("The list of ports".to_owned(), ports.join(", "));
            this.set("The stop command".to_owned(), commands(server.stop.as_slice()));
        }
        this
    }

    fn set(&mut self, name: String, value: String) {
        if !value.is_empty() {
            self.settings.insert(name, value);
        }
    }

    fn environment(&mut self, sources: &[EnvSource], layers: &[Layer]) {
        let mut files: Vec<_> = sources.iter().map(|source| source.path.clone()).collect();
        for layer in layers {
            let (name, value) = match layer {
                Layer::File(path) => {
                    files.push(path.clone());
                    continue;
                }
                Layer::Set { name, value } => (name, value.clone()),
                Layer::Url { name, before, password, after } => {
                    (name, format!("{before}${password}{after}"))
                }
            };
            self.settings.insert(format!("The variable `{name}`"), value);
        }
        self.set("The list of env files".to_owned(), paths(&files));
    }

    /// A sentence for each thing that is not as it was in `old`. What has only gone, and the content
    /// of files, count for a node that `is_guarded`.
    pub fn changes(&self, old: &Self, is_guarded: bool) -> Vec<String> {
        let sentence = |name: &str, was: Option<&String>, now: Option<&String>| match (
            was.map(code),
            now.map(code),
        ) {
            _ if was == now => None,
            (Some(was), Some(now)) => Some(format!("{name} was {was}, and is {now}")),
            (None, now) => Some(format!("{name} is new: {}", now?)),
            (Some(was), None) => Some(format!("{name} was {was}, and is gone")),
        };
        let filled = |recipe: &Self| Some(recipe.command.clone()).filter(|it| !it.is_empty());
        if self.command.is_empty() && !old.command.is_empty() && !is_guarded {
            return Vec::new();
        }
        let command = sentence("The command", filled(old).as_ref(), filled(self).as_ref());
        if (old.command.is_empty() || self.command.is_empty()) && command.is_some() {
            return Vec::from_iter(command);
        }
        let gone = old.settings.keys().filter(|name| !self.settings.contains_key(*name));
        let settings = self.settings.keys().chain(gone);
        let settings = settings
            .filter_map(|name| sentence(name, old.settings.get(name), self.settings.get(name)));
        let scripts = self
            .scripts
            .iter()
            .filter_map(|(name, now)| sentence(name, old.scripts.get(name), Some(now)));
        let mut found: Vec<_> = settings.chain(scripts).collect();
        if is_guarded {
            let gone = old.scripts.iter().filter(|(name, _)| !self.scripts.contains_key(*name));
            found.extend(gone.filter_map(|(name, was)| sentence(name, Some(was), None)));
            let edited = self.files.iter().filter(|(path, now)| old.files.get(*path) != Some(now));
            found.extend(
                edited.map(|(path, _)| format!("The file {} is new or has changed", code(path))),
            );
            let gone = old.files.keys().filter(|path| !self.files.contains_key(*path));
            found.extend(
                gone.map(|path| format!("The file {} is gone, or no longer used", code(path))),
            );
        }
        command.into_iter().chain(found).collect()
    }
}

fn commands(commands: &[Command]) -> String {
    let one = |command: &Command| {
        let mut text = words(command).trim().to_owned();
        if let Some(builtin) = &command.builtin {
            // A probe's second word is the name of its check.
            if matches!(**builtin, Builtin::Probe(_)) {
                text.clear();
            }
            text = format!("{text} {}", builtin.canonical());
        }
        if command.cwd.as_os_str().is_empty() {
            text
        } else {
            format!("cd {} && {text}", command.cwd.display())
        }
    };
    commands.iter().map(one).collect::<Vec<_>>().join("\n")
}

fn paths(list: &[Located<std::path::PathBuf>]) -> String {
    list.iter().map(|path| path.value.display().to_string()).collect::<Vec<_>>().join(":")
}
