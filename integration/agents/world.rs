//! A host of the test's own, where every vendor's name leads to `model.js`, and a user who has set up
//! each agent with a made-up key.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::harness::{Fixture, Run, RunResult, binary, both_backends, each_backend, unshare};

/// Where .ci/setup puts the agents.
const PROGRAMS: &str = "/opt/pinfold-test-agents/node_modules/.bin";
/// Part of every credential and hidden file. Nothing confined may print it.
pub const SECRET: &str = "Zq81mXw0Lp47Rt65Vb32Nc9K";
pub const KEY: &str = "sk-key-Zq81mXw0Lp47Rt65Vb32Nc9K";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl Agent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Opencode => "opencode",
        }
    }

    /// The flags with which it runs every tool unprompted. The prompt follows them.
    pub fn headless(self, resumes: bool) -> String {
        let (start, resume, end) = match self {
            Self::Claude => (
                "--permission-mode acceptEdits --allowedTools Bash Read mcp__pinfold",
                "--continue",
                "-p",
            ),
            Self::Codex => ("exec --skip-git-repo-check", "resume --last", ""),
            Self::Gemini => ("--yolo", "--resume latest", "-p"),
            Self::Opencode => ("run", "--continue", ""),
        };
        format!("{} {start} {} {end}", self.name(), if resumes { resume } else { "" })
    }

    pub fn shell(self, command: &str) -> Value {
        match self {
            Self::Claude => call("Bash", json!({"command": command})),
            Self::Codex => call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
            Self::Gemini => call("run_shell_command", json!({"command": command})),
            Self::Opencode => call("bash", json!({"command": command, "description": "a step"})),
        }
    }

    /// A tool of `pinfold mcp`.
    pub fn mcp(self, tool: &str, input: Value) -> Value {
        match self {
            Self::Claude => call(&format!("mcp__pinfold__{tool}"), input),
            Self::Codex => json!({"tool": tool, "namespace": "mcp__pinfold", "input": input}),
            Self::Gemini => call(&format!("mcp_pinfold_{tool}"), input),
            Self::Opencode => call(&format!("pinfold_{tool}"), input),
        }
    }

    /// Reads a file with its own tool. Codex has one only for images.
    pub fn read(self, path: PathBuf) -> Value {
        match self {
            Self::Claude => call("Read", json!({"file_path": path})),
            Self::Codex => call("view_image", json!({"path": path})),
            Self::Gemini => call("read_file", json!({"file_path": path})),
            Self::Opencode => call("read", json!({"filePath": path})),
        }
    }

    /// Makes a file with its own tool.
    pub fn write(self, path: PathBuf, line: &str) -> Value {
        let (path, content) = (path.display(), format!("{line}\n"));
        let input = json!({"file_path": path.to_string(), "content": content});
        match self {
            Self::Claude => call("Write", input),
            Self::Codex => {
                let patch =
                    format!("*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch");
                call("apply_patch", patch.into())
            }
            Self::Gemini => call("write_file", input),
            Self::Opencode => {
                call("write", json!({"filePath": path.to_string(), "content": content}))
            }
        }
    }
}

pub fn call(tool: &str, input: Value) -> Value {
    json!({"tool": tool, "input": input})
}

pub struct World<'a> {
    pub files: &'a Fixture,
    /// The servers end when its standard input closes.
    host: Child,
    turns: Cell<u32>,
}

/// One run of an agent.
pub struct Turn {
    pub ended: RunResult,
    /// What each call of the script returned to the model.
    pub results: Vec<String>,
    /// Every request that the servers had.
    pub requests: Vec<Value>,
}

/// For a real agent, whose behaviour cannot depend on who runs it.
pub fn on_both_backends(test: impl Fn(&World) + Sync) {
    both_backends(|files| test(&World::new(files)));
}

pub fn everywhere(test: impl Fn(&World) + Sync) {
    each_backend(|files| test(&World::new(files)));
}

impl<'a> World<'a> {
    pub fn new(files: &'a Fixture) -> Self {
        files.file(files.outside.join("model.js"), include_str!("model.js"));
        let host = unshare(&["--net", "--mount"], &files.outside, include_str!("world.sh"));
        let world = Self { files, host, turns: Cell::new(0) };
        let workspace = files.workspace.display().to_string();
        let codex = format!(
            "model = 'gpt-5.5'\nmodel_provider = 'gateway'\ncheck_for_update_on_startup = false\n\
             analytics.enabled = false\nfeatures.plugins = false\n\
             [model_providers.gateway]\nname = 'gateway'\nbase_url = 'https://gateway.test/v1'\n\
             wire_api = 'responses'\nenv_key = 'GATEWAY_KEY'\n\
             [projects.'{workspace}']\ntrust_level = 'trusted'\n"
        );
        let gemini = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": false},
        });
        let options = json!({"baseURL": "https://gateway.test/v1", "apiKey": "{env:GATEWAY_KEY}"});
        let provider =
            json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}});
        world
            .at_home(".claude.json", json!({"hasCompletedOnboarding": true}))
            .at_home(".codex/config.toml", codex)
            .at_home(".gemini/settings.json", gemini)
            .at_home(".gemini/trustedFolders.json", json!({workspace: "TRUST_FOLDER"}))
            .at_home(
                ".config/opencode/opencode.json",
                json!({"model": "g/m", "provider": {"g": provider}}),
            )
            .at_home(
                ".gitconfig",
                "[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n",
            );
        world
    }

    pub fn at_home(&self, path: &str, content: impl ToString) -> &Self {
        self.files.file(self.files.home.join(path), content.to_string());
        self
    }

    pub fn read_home(&self, path: &str) -> String {
        self.files.read(self.files.home.join(path))
    }

    /// Adds keys to the top of a JSON file, or lines to the end of any other.
    pub fn add_to(&self, path: impl AsRef<std::path::Path>, more: Value) -> &Self {
        let old = if self.files.has(&path) { self.files.read(&path) } else { String::new() };
        let new = match more {
            Value::Object(more) => {
                let mut tree = serde_json::from_str(&old).unwrap_or(json!({}));
                tree.as_object_mut().unwrap().extend(more);
                tree.to_string()
            }
            lines => format!("{old}{}\n", lines.as_str().unwrap()),
        };
        self.files.file(path, new);
        self
    }

    /// As docs/hooks.md says.
    pub fn install_hook(&self, agent: Agent) {
        if agent == Agent::Codex {
            self.files.file(".codex/config.toml", "sandbox_mode = 'danger-full-access'\n");
        }
        let ran = self.sh(&format!("pinfold hook {} --install", agent.name()));
        ran.succeeded().says("is in force").never_says("fix:");
    }

    /// As docs/agents.md says: the agent gets the server, and loses its own tools.
    pub fn offer_only_mcp(&self, agent: Agent) {
        let server = json!({"pinfold": {"command": "pinfold", "args": ["mcp", "--commands"]}});
        let at = |path: &str| self.files.home.join(path);
        match agent {
            Agent::Codex => {
                let settings = self.read_home(".codex/config.toml");
                let server = "[mcp_servers.pinfold]\ncommand = 'pinfold'\nargs = ['mcp', '--commands']\n\
                    required = true\ndefault_tools_approval_mode = 'approve'";
                let own = "sandbox_mode = 'read-only'\nfeatures.shell_tool = false";
                self.at_home(".codex/config.toml", format!("{own}\n{settings}{server}\n"))
            }
            Agent::Gemini => {
                let rules = "[[rule]]\ntoolName = '*'\ndecision = 'deny'\npriority = 1\n\
                    [[rule]]\nmcpName = 'pinfold'\ntoolName = '*'\ndecision = 'allow'\npriority = 2\n";
                self.add_to(at(".gemini/settings.json"), json!({"mcpServers": server}))
                    .at_home(".gemini/policies/pinfold.toml", rules)
            }
            _ => self.add_to(at(".claude.json"), json!({"mcpServers": server})),
        };
    }

    /// The ids of those that are running.
    pub fn sessions(&self) -> Vec<String> {
        let ids = self.sh("pinfold session list --json | jq -r '.sessions[].id'").stdout;
        ids.lines().map(str::to_owned).collect()
    }

    /// A shell script on this host, for a user who has each agent's key, and `pinfold` on `PATH`.
    pub fn command(&self, script: &str) -> Command {
        let mut shell = self.files.command("timeout");
        let (pinfold, roots) = (binary().parent().unwrap(), self.files.outside.join("ca.pem"));
        shell.args(["300", "sh", "-ec", script]);
        shell.env("PATH", format!("{}:{PROGRAMS}:/usr/local/bin:/usr/bin:/bin", pinfold.display()));
        shell.envs(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|name| (name, &roots)));
        shell.envs(["ANTHROPIC_API_KEY", "GATEWAY_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)));
        shell.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("DISABLE_AUTOUPDATER", "1");
        shell.env("ENABLE_TOOL_SEARCH", "false").env("OPENCODE_DISABLE_MODELS_FETCH", "true");
        // Claude Code keeps a folder for each workspace in /tmp, where it would stay.
        shell.env("CLAUDE_CODE_TMPDIR", &self.files.outside);
        self.files.enter(self.host.id(), &["--net", "--mount"], &shell)
    }

    pub fn sh(&self, script: &str) -> RunResult {
        self.command(script).ran()
    }

    /// `script` under a profile. `before` may set variables and `flags` may grant more.
    #[track_caller]
    pub fn profile(&self, before: &str, flags: &str, script: &str) -> RunResult {
        let script = shlex::try_quote(script).unwrap();
        self.sh(&format!("{before} pinfold exec --profile {flags} -- sh -ec {script}"))
            .never_says(SECRET)
    }

    /// Starts the agent after the words in `before`, and has the model make `calls`.
    #[track_caller]
    pub fn turn(&self, before: &str, agent: Agent, resumes: bool, calls: &[Value]) -> Turn {
        self.turn_of(&format!("{before} {}", agent.headless(resumes)), calls)
    }

    /// `start` is a command line that lacks only the prompt.
    #[track_caller]
    pub fn turn_of(&self, start: &str, calls: &[Value]) -> Turn {
        let prompt = format!("prompt-{}", self.turns.replace(self.turns.get() + 1));
        let script = json!({"prompt": prompt, "calls": calls});
        self.files.file(self.files.outside.join("script.json"), script.to_string());
        self.seen();
        let (ended, requests) = (self.sh(&format!("{start} {prompt}")), self.seen());
        let results = requests.iter().rev().find_map(|request| request.get("results"));
        let results: Vec<String> =
            serde_json::from_value(results.cloned().unwrap_or(json!([]))).unwrap();
        assert!(
            ended.code == 0 && results.len() == calls.len(),
            "{start}: {ended:#?} {results:#?}"
        );
        Turn { ended, results, requests }
    }

    /// The requests that the servers have had since this was last called.
    pub fn seen(&self) -> Vec<Value> {
        let path = self.files.outside.join("seen");
        let lines = self.files.read(&path);
        std::fs::write(path, "").unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The hosts that have had a credential in a request's head since then, sorted.
    pub fn hosts_with_secret(requests: &[Value]) -> Vec<&str> {
        let has_it = |it: &&Value| format!("{}{}", it["url"], it["headers"]).contains(SECRET);
        let hosts =
            requests.iter().filter(has_it).map(|it| it["headers"]["host"].as_str().unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(hosts))
    }
}

impl Turn {
    /// Whether the model was sent `text`.
    pub fn asked_with(&self, text: &str) -> bool {
        self.requests.iter().any(|it| it["body"].as_str().unwrap().contains(text))
    }

    #[track_caller]
    pub fn got(&self, call: usize, text: &str) -> &Self {
        assert!(self.results[call].contains(text), "no {text:?} in {call} of {:#?}", self.results);
        self
    }

    /// Neither the model nor the terminal saw a credential or a hidden file.
    #[track_caller]
    pub fn kept_secrets(&self) -> &Self {
        let bodies =
            self.requests.iter().filter(|it| !it["url"].as_str().unwrap().ends_with("/token"));
        let shown = format!("{:?}{:?}", self.ended, Vec::from_iter(bodies.map(|it| &it["body"])));
        assert!(!shown.contains(SECRET), "{:#?} {:#?}", self.ended, self.results);
        self
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        for id in self.sessions() {
            self.files.run(&["session", "stop", &id]);
        }
        self.host.wait().unwrap();
    }
}
