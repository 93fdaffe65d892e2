//! The contract's variables for one node.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Scheduler;
use super::error::StartError;
use crate::admit::policy::AccessKind;
use crate::contract::plan::{NodeId, NodeKind};
use crate::contract::{Format, Layer, Located, Variable, escape_for_url, inside, read_settings};
use crate::profiles::environment::inherited;
use crate::supervisor::job::Value;

#[derive(Default)]
pub(super) struct NodeEnv {
    /// In order, each over those before it.
    pub list: Vec<(OsString, Value)>,
    /// The last value set for each name.
    latest: HashMap<String, String>,
}

impl NodeEnv {
    fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let value = value.as_ref();
        self.list.push((name.into(), Value::Set(value.to_owned())));
        self.latest.insert(name.to_owned(), value.to_string_lossy().into_owned());
    }

    /// What the task will see: the contract's value, else the one it was `granted` from the host.
    pub fn get(&self, name: &str, granted: &crate::host::Env) -> Option<String> {
        let from_host =
            || granted.get(OsStr::new(name)).map(|value| value.to_string_lossy().into_owned());
        self.latest.get(name).cloned().or_else(from_host)
    }
}

impl Scheduler<'_> {
    pub(super) fn variables(&self, id: NodeId) -> Result<NodeEnv, StartError> {
        let node = &self.plan.nodes[id];
        let mut variables = NodeEnv::default();
        if node.kind == NodeKind::Command {
            return Ok(variables);
        }
        let granted = LazyCell::new(|| inherited(self.host, &self.permits[id]));
        let dir: PathBuf = self.plan.workspace.join(&node.member).components().collect();
        variables.set("OTA_WORKSPACE", &dir);
        if self.rewrites_a_protected_lock(id) {
            variables.set("npm_config_save", "false");
        }
        let mut sourced = self.sourced(id)?;
        for declared in node.environment.declared.iter() {
            let name = &declared.name.value;
            let value = sourced.remove(name).or_else(|| declared.default.clone());
            if let Some(value) = value
                && !granted.contains_key(OsStr::new(name))
                && !self.permits[id].brokers(name)
            {
                variables.set(name, value);
            }
            variables.list.extend(self.search_path(declared));
        }
        for layer in &node.environment.layers {
            match layer {
                Layer::Set { name, value } => variables.set(name, self.expand(value, &dir)),
                Layer::File(path) => {
                    let found = settings(
                        Format::Dotenv,
                        &path.value,
                        &self.read_existing(id, &path.value)?,
                    )?;
                    found.iter().for_each(|(name, value)| variables.set(name, value));
                }
                Layer::Url { name, before, password, after } => {
                    let value = variables
                        .get(password, &granted)
                        .ok_or_else(|| StartError::Unset(password.clone()))?;
                    variables.set(name, format!("{before}{}{after}", escape_for_url(&value)));
                }
            }
        }
        self.add_inputs(id, &mut variables);
        self.check_variables(id, |name| variables.get(name, &granted))?;
        Ok(variables)
    }

    /// Such an install would fail at its very end. Told not to save, it still follows the lock file.
    fn rewrites_a_protected_lock(&self, id: NodeId) -> bool {
        let commands = self.plan.nodes[id].commands.iter();
        let mut locks = commands.filter_map(|command| inside(&command.rewritten_lock()?));
        locks.any(|lock| {
            !self.permits[id].paths.allows(&self.plan.workspace.join(lock), AccessKind::Write)
        })
    }

    /// The variables of `env.sources`. The first file that has a name decides. One that need not
    /// exist is not there for a task from which it is hidden.
    fn sourced(&self, id: NodeId) -> Result<HashMap<String, String>, StartError> {
        let environment = &self.plan.nodes[id].environment;
        let mut found = HashMap::new();
        for source in environment.sources.iter().rev() {
            let path = &source.path.value;
            let read = if source.must_exist {
                self.read_existing(id, path).map(Some)
            } else if environment.declared.is_empty() {
                continue;
            } else {
                self.read(id, path)
            };
            match read {
                Ok(Some(bytes)) => found.extend(settings(source.format, path, &bytes)?),
                Ok(None) => {}
                Err(error @ StartError::Hidden(_)) if !source.must_exist => {
                    self.note(format!("a source of variables was not read: {error}"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    fn search_path(&self, declared: &Variable) -> Vec<(OsString, Value)> {
        let whole = |dir: &Located<PathBuf>| {
            let path = match dir.value.strip_prefix("~") {
                Ok(rest) => self.host.home.join(rest),
                Err(_) => self.plan.workspace.join(&dir.value),
            };
            path.components().collect::<PathBuf>().into_os_string()
        };
        let front = declared.prepend.iter().rev().map(whole).map(Value::Prepend);
        let values = front.chain(declared.append.iter().map(whole).map(Value::Append));
        values.map(|value| (declared.name.value.as_str().into(), value)).collect()
    }

    /// Fills in Ota's own names. No other variable is expanded.
    fn expand(&self, value: &str, dir: &Path) -> String {
        let mut value = value.to_owned();
        if value.contains("OTA_") {
            for (name, known) in [
                ("OTA_WORKSPACE", dir.display().to_string()),
                ("OTA_HOST_WORKSPACE", dir.display().to_string()),
                ("OTA_HOST_HOME", self.host.home.display().to_string()),
                ("OTA_HOST_UID", self.host.uid.to_string()),
                ("OTA_HOST_GID", self.host.gid.to_string()),
            ] {
                value = value.replace(&format!("${{{name}}}"), &known);
            }
        }
        value
    }

    fn add_inputs(&self, id: NodeId, variables: &mut NodeEnv) {
        let node = &self.plan.nodes[id];
        for input in &node.inputs {
            let target =
                node.targets.iter().find(|target| target.input.as_ref() == Some(&input.name));
            let otherwise = target.map(|target| &target.url).or(input.default.as_ref());
            if let Some(value) = self.given(id, Some(&input.name)).or(otherwise) {
                variables.set(&input.variable(), value);
            }
        }
        for target in &node.targets {
            variables.set(
                &target.variable,
                self.given(id, target.input.as_deref()).unwrap_or(&target.url),
            );
        }
    }

    /// The value that the caller gave for an input of this node.
    pub(super) fn given(&self, id: NodeId, input: Option<&str>) -> Option<&String> {
        let (_, value) = self.plan.inputs.iter().find(|(name, _)| Some(name.as_str()) == input)?;
        self.plan.is_requested(id).then_some(value)
    }

    fn check_variables(
        &self,
        id: NodeId,
        value: impl Fn(&str) -> Option<String>,
    ) -> Result<(), StartError> {
        let node = &self.plan.nodes[id];
        // A task whose own `env` leaves a variable out has said that it does without.
        let passed: HashSet<_> =
            node.sandbox.env.iter().flatten().map(|name| &name.value).collect();
        let declared = node.environment.declared.iter();
        let required =
            declared.clone().filter(|one| one.required && passed.contains(&one.name.value));
        let required = required.map(|one| &one.name).chain(&node.environment.required);
        // A secret that is not set keeps its task from starting by itself.
        let mut required = required.filter(|name| !self.permits[id].brokers(&name.value));
        if let Some(name) =
            required.find(|name| value(&name.value).is_none_or(|value| value.is_empty()))
        {
            return Err(StartError::Unset(name.value.clone()));
        }
        for Variable { name, allowed, .. } in declared.filter(|one| !one.allowed.is_empty()) {
            if value(&name.value).is_some_and(|value| !allowed.contains(&value)) {
                return Err(StartError::NotAllowed {
                    name: name.value.clone(),
                    allowed: allowed.clone(),
                });
            }
        }
        Ok(())
    }
}

pub(super) fn settings(
    format: Format,
    path: &Path,
    bytes: &[u8],
) -> Result<Vec<(String, String)>, StartError> {
    read_settings(format, bytes).map_err(|why| StartError::Malformed { path: path.to_owned(), why })
}
