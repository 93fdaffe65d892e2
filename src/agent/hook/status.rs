//! Whether a host really calls its hook. Each has settings that switch one off without a word.
//!
//! Nothing that the settings name is run here, since a cloned repository may have brought them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::tools::Trust;
use super::{AgentHost, Pin, trust_command};
use crate::admit::policy::absolute;
use crate::digest::sha256;
use crate::host::canonicalize_existing;
use crate::profiles::settings::{self, get};
use crate::project::Project;

/// Codex's, in seconds. It is part of what the user approves.
const DEFAULT_TIMEOUT: u64 = 600;
const NOT_RELEASED: &str = "a file tool's path stays reserved after the tool has ended";

pub struct Status {
    pub agent: AgentHost,
    /// The settings that have the hook.
    pub file: PathBuf,
    pub faults: Vec<Fault>,
}

pub struct Fault {
    /// Otherwise the hook is called, and something else is amiss.
    pub is_fatal: bool,
    pub what: String,
    pub fix: String,
}

/// Pinfold's hook, where it stands in a file of settings.
pub(super) struct Entry<'a> {
    event: &'static str,
    pub group: (usize, &'a Value),
    pub handler: (usize, &'a Value),
}

struct Examiner<'a> {
    agent: AgentHost,
    project: &'a Project,
    /// The host's settings. Of two that set one key, the later counts.
    layers: Vec<(PathBuf, Value)>,
    faults: Vec<Fault>,
}

impl Status {
    /// One for each host that has the hook in this workspace.
    pub fn all(project: &Project) -> Vec<Self> {
        AgentHost::ALL.into_iter().filter_map(|agent| Self::of(agent, project)).collect()
    }

    pub fn of(agent: AgentHost, project: &Project) -> Option<Self> {
        let (mut layers, mut broken) = (Vec::new(), None);
        for file in agent.config().layers.iter().map(|written| agent.locate(project, written)) {
            match settings::read(&file) {
                Ok(tree) => layers.extend(tree.map(|tree| (file, tree))),
                Err(error) if mentions(&file, agent) => broken = Some((file, error)),
                Err(_) => {}
            }
        }
        let mut examiner = Examiner { agent, project, layers: layers.clone(), faults: Vec::new() };
        let found = layers
            .iter()
            .rev()
            .find_map(|(file, tree)| Some((file, Entry::find(agent, agent.config().event, tree)?)));
        let file = match (found, broken) {
            (Some((file, entry)), _) => {
                examiner.examine(file, &entry);
                file.clone()
            }
            (None, Some((file, error))) => {
                examiner.fatal(format!("its file cannot be read: {error}"), "mend that file");
                file
            }
            (None, None) => return None,
        };
        Some(Self { agent, file, faults: examiner.faults })
    }

    pub fn is_in_force(&self) -> bool {
        self.faults.iter().all(|fault| !fault.is_fatal)
    }
}

fn mentions(file: &Path, agent: AgentHost) -> bool {
    let text = file.canonicalize().and_then(|real| crate::disk::read_text(&real));
    text.is_ok_and(|text| text.contains(&format!(" hook {}", agent.name())))
}

impl<'a> Entry<'a> {
    pub fn find(agent: AgentHost, event: &'static str, tree: &'a Value) -> Option<Self> {
        let each = |list: &'a Value| list.as_array().into_iter().flatten().enumerate();
        let groups = each(&tree["hooks"][event]);
        let mut entries = groups.flat_map(|group| {
            each(&group.1["hooks"]).map(move |handler| Self { event, group, handler })
        });
        entries.find(|entry| entry.words(agent).is_some())
    }

    fn command(&self) -> &'a str {
        self.handler.1["command"].as_str().unwrap_or_default()
    }

    /// The program and its arguments, if they call this host's hook.
    fn words(&self, agent: AgentHost) -> Option<Vec<String>> {
        let words = shlex::split(self.command())?.into_iter().take_while(|word| word != "||");
        let words: Vec<_> = words.skip_while(|word| word.contains('=')).collect();
        let is_ours = Path::new(words.first()?).file_name()?.to_str()?.contains("pinfold");
        (is_ours && words.windows(2).any(|pair| pair == ["hook", agent.name()])).then_some(words)
    }

    /// The key and hash under which Codex's settings record that the user approved it.
    pub fn approval(&self, file: &Path) -> (String, String) {
        let ((group_index, group), (index, handler)) = (self.group, self.handler);
        let mut normal = json!({"type": "command", "async": false, "timeout": DEFAULT_TIMEOUT});
        for key in ["command", "async", "timeout", "statusMessage"] {
            handler.get(key).into_iter().for_each(|value| normal[key] = value.clone());
        }
        let mut event = String::new();
        for letter in self.event.chars() {
            event.extend((letter.is_uppercase() && !event.is_empty()).then_some('_'));
            event.push(letter.to_ascii_lowercase());
        }
        let mut whole = json!({"event_name": event, "hooks": [normal]});
        group.get("matcher").into_iter().for_each(|value| whole["matcher"] = value.clone());
        whole.sort_all_objects();
        let key = format!("{}:{event}:{group_index}:{index}", file.display());
        (key, format!("sha256:{}", sha256(whole.to_string().as_bytes())))
    }
}

impl Examiner<'_> {
    fn examine(&mut self, file: &Path, entry: &Entry) {
        let (config, install) = (self.agent.config(), self.install());
        let matcher = entry.group.1["matcher"].as_str().unwrap_or_default();
        if !["", "*", ".*"].contains(&matcher) {
            self.fatal(
                format!("it sees only the tools that match `{matcher}`"),
                "remove its `matcher`",
            );
        }
        if entry.handler.1["async"] == true || entry.handler.1.get("if").is_some() {
            self.fatal("the host does not wait for it at each call", "remove its `async` and `if`");
        }
        self.command(&entry.words(self.agent).unwrap_or_default());
        if !entry.command().contains("exit 2") {
            self.warn("a tool would run unconfined if Pinfold were missing or killed", &install);
        }
        let has =
            |event| self.layers.iter().any(|(_, it)| Entry::find(self.agent, event, it).is_some());
        if !entry.command().contains(" --reserve") {
            self.warn("a file tool's path is kept from changing for only a few seconds", &install);
        } else if !config.after.iter().copied().all(has) {
            self.warn(NOT_RELEASED, &install);
        }
        // None of these holds for a hook that the machine's own settings have.
        for (key, value) in &config.off_when {
            if let Some((at, _)) = self.setting(key).filter(|(_, set)| *set == value)
                && !file.starts_with("/etc")
            {
                self.fatal(
                    format!("{} sets `{key}` to {value}", at.display()),
                    "remove that setting",
                );
            }
        }
        for (key, value) in &config.needs {
            if self.setting(key).is_none_or(|(_, set)| set != value) {
                self.warn(format!("some commands run past it unless `{key}` is {value}"), &install);
            }
        }
        for (key, off) in &config.no_sandbox {
            if self.setting(key).map_or(config.sandbox_by_default, |(_, set)| set != off) {
                let dir = Path::new(config.settings).parent().unwrap_or(file).display();
                let what =
                    "every command fails, as Pinfold cannot build a sandbox in the host's own";
                let fix = format!(
                    "once the hook is in force, set `{key}` to {off} in the settings in {dir}"
                );
                self.warn(what, fix);
            }
        }
        let (cwd, workspace) = (&self.project.host().cwd, self.project.workspace());
        if config.only_at_top && file.starts_with(workspace) && cwd != workspace {
            let what = "the host does not find it when started in this folder";
            self.fatal(what, format!("start it in {}", workspace.display()));
        }
        match config.trust {
            Some(Trust::Codex) => self.codex(file, entry),
            Some(Trust::Gemini) => self.gemini(entry),
            None => {}
        }
        if matches!(Pin::of(self.project), Ok(Pin::Changed)) {
            let fix = format!("read the contract, then type: {}", trust_command(self.project));
            self.warn("it blocks every call, as the contract has changed", fix);
        }
    }

    fn command(&mut self, words: &[String]) {
        let (host, workspace) = (self.project.host(), self.project.workspace());
        let Some(program) = words.first() else { return };
        let real = match program.contains('/') {
            true => workspace.join(program).canonicalize().ok().filter(|it| it.is_file()),
            false => host.program_outside(workspace, program),
        };
        if real.is_none_or(|real| real.starts_with(workspace)) {
            self.fatal(format!("{program} is missing, or in the workspace"), self.install());
        }
        let named = words.windows(2).find(|pair| pair[0] == "--file").map(|pair| &pair[1]);
        if let Some(file) = named
            && canonicalize_existing(file.as_ref()).parent() != Some(workspace)
        {
            self.fatal(format!("it is for another workspace's contract, {file}"), self.install());
        }
    }

    fn codex(&mut self, file: &Path, entry: &Entry) {
        let workspace = self.project.workspace();
        let users = self.layers.iter().filter(|(at, _)| !at.starts_with(workspace));
        let users: Vec<_> = users.map(|(_, tree)| tree.clone()).rev().collect();
        let roots = [Some(workspace), crate::host::repository_root(workspace)];
        let level = roots.into_iter().flatten().find_map(|root| {
            users.iter().find_map(|it| it["projects"][root.to_str()?]["trust_level"].as_str())
        });
        if file.starts_with(workspace) && level != Some("trusted") {
            self.fatal("Codex does not trust this folder", "start `codex` here once, and trust it");
        }
        let state = |key: &str| {
            users.iter().find_map(|it| it["hooks"]["state"].get(key)).unwrap_or(&Value::Null)
        };
        let is_skipped = |(key, hash): (String, String)| {
            state(&key)["enabled"] == false || state(&key)["trusted_hash"] != hash
        };
        let tree = self.layers.iter().find(|(at, _)| at == file).map(|(_, tree)| tree);
        let after = self.agent.config().after.iter();
        let mut after = after.filter_map(|event| Entry::find(self.agent, event, tree?));
        if after.any(|it| is_skipped(it.approval(file))) && !file.starts_with("/etc") {
            self.warn(NOT_RELEASED, "enable and approve each of Pinfold's entries under /hooks");
        }
        let (key, hash) = entry.approval(file);
        let state = state(&key);
        if state["enabled"] == false {
            self.fatal("it is disabled in Codex", "enable it under /hooks");
        } else if state["trusted_hash"] != hash && !file.starts_with("/etc") {
            let fix = format!("{}, or approve it under /hooks", self.install());
            self.fatal("it is not approved as it stands, so Codex skips it and says nothing", fix);
        }
    }

    fn gemini(&mut self, entry: &Entry) {
        let (host, workspace) = (self.project.host(), self.project.workspace());
        let name = entry.handler.1["name"].as_str().unwrap_or(entry.command());
        let lists =
            self.layers.iter().filter_map(|(_, it)| get(it, "hooksConfig.disabled")?.as_array());
        if lists.flatten().any(|disabled| disabled == name) {
            self.fatal("`hooksConfig.disabled` lists it", "remove it from that list");
        }
        let users = self.layers.iter().rev().filter(|(at, _)| !at.starts_with(workspace));
        let asks = users.filter_map(|(_, it)| get(it, "security.folderTrust.enabled")).next();
        let answers =
            settings::read(&self.agent.locate(self.project, "~/.gemini/trustedFolders.json"));
        let answers = answers.ok().flatten().unwrap_or_default();
        let covering = answers.as_object().into_iter().flatten().filter(|(dir, answer)| {
            let dir = Path::new(dir);
            workspace.starts_with(dir.parent().filter(|_| *answer == "TRUST_PARENT").unwrap_or(dir))
        });
        let nearest = covering.max_by_key(|(dir, _)| dir.len());
        let is_trusted = asks.is_some_and(|it| *it == false)
            || host.variable("GEMINI_CLI_TRUST_WORKSPACE").is_some_and(|it| it == "true")
            || nearest.is_some_and(|(_, answer)| answer != "DO_NOT_TRUST");
        if !is_trusted {
            let what =
                "Gemini CLI does not trust this folder, and with --skip-trust it runs no hook here";
            self.fatal(what, "start `gemini` here once, and trust it");
        }
    }

    fn setting(&self, key: &str) -> Option<(&Path, &Value)> {
        self.layers.iter().rev().find_map(|(at, tree)| Some((at.as_path(), get(tree, key)?)))
    }

    fn install(&self) -> String {
        format!("pinfold hook {} --install", self.agent.name())
    }

    fn fatal(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.faults.push(Fault { is_fatal: true, what: what.into(), fix: fix.into() });
    }

    fn warn(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.faults.push(Fault { is_fatal: false, what: what.into(), fix: fix.into() });
    }
}

impl AgentHost {
    /// A file of the host's. `~/.NAME` is its directory, wherever the user has moved that.
    pub(super) fn locate(self, project: &Project, written: &str) -> PathBuf {
        let host = project.host();
        let moved = settings::moved(self.config().moved_to, host);
        match moved.zip(written.strip_prefix(&format!("~/.{}/", self.name()))) {
            Some((dir, rest)) => canonicalize_existing(&dir).join(rest),
            None => absolute(written.as_ref(), project.workspace(), &host.home),
        }
    }
}
