//! What each host sends to its hook, and takes back.

use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Blocked;
use super::tools::path_fields;
use crate::digest::sha256;

/// A call holds all of a file that is being written.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AgentHost {
    Claude,
    Codex,
    Gemini,
}

/// One tool call that the host is about to make. The model chose `tool_input`.
#[derive(Debug, Deserialize)]
pub struct Event {
    hook_event_name: Option<String>,
    pub(super) session_id: Option<String>,
    /// Set in a subagent's calls.
    pub(super) agent_id: Option<String>,
    permission_mode: Option<String>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) transcript_path: Option<PathBuf>,
    tool_use_id: Option<String>,
    turn_id: Option<String>,
    #[serde(default)]
    pub(super) tool_name: String,
    #[serde(default)]
    pub(super) tool_input: Map<String, Value>,
}

impl Event {
    /// The agent or subagent that makes the call.
    pub(super) fn owner(&self, agent: AgentHost) -> String {
        sha256(json!([agent.name(), self.session_id, self.agent_id]).to_string().as_bytes())
    }

    /// The same before and after the tool. Gemini CLI gives a call no id.
    pub(super) fn call(&self, agent: AgentHost) -> String {
        if let Some(call) = self.lone_call(agent)
            && agent.config().runs_alone == Some(&self.tool_name)
        {
            return call;
        }
        let call = match &self.tool_use_id {
            Some(id) => json!(id),
            None => json!([self.tool_name, path_fields(self)]),
        };
        sha256(call.to_string().as_bytes())
    }

    /// Names whichever call of this turn runs with no other beside it.
    pub(super) fn lone_call(&self, agent: AgentHost) -> Option<String> {
        agent.config().runs_alone.and(self.turn_id.as_ref()).map(|turn| sha256(turn.as_bytes()))
    }
}

impl AgentHost {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// Where in the workspace the host looks for its hooks.
    pub fn settings_file(self) -> &'static str {
        self.config().settings
    }

    pub(super) fn malformed(self, why: impl ToString) -> Blocked {
        Blocked::Input { host: self.name(), why: why.to_string() }
    }

    fn read_object(self, input: impl Read) -> Result<Map<String, Value>, Blocked> {
        let mut bytes = Vec::new();
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|why| self.malformed(why))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(self.malformed(format_args!("it is over {} MiB", MAX_BYTES >> 20)));
        }
        // Through a map, since a struct would also be read from an array.
        serde_json::from_slice(&bytes).map_err(|why| self.malformed(why))
    }

    pub(super) fn read_any(self, input: impl Read) -> Result<Event, Blocked> {
        Event::deserialize(self.read_object(input)?).map_err(|why| self.malformed(why))
    }

    pub fn read(self, input: impl Read) -> Result<Event, Blocked> {
        let object = self.read_object(input)?;
        if !object.contains_key("tool_input") {
            return Err(self.malformed("it has no `tool_input`"));
        }
        let event = Event::deserialize(object).map_err(|why| self.malformed(why))?;
        let expected = self.config().event;
        if event.hook_event_name.as_ref().is_some_and(|name| name != expected) {
            return Err(self.malformed(format_args!("its event is not {expected}")));
        }
        if event.tool_name.is_empty() || event.cwd.as_ref().is_some_and(|cwd| cwd.is_relative()) {
            return Err(self.malformed("it needs a `tool_name` and an absolute `cwd`"));
        }
        Ok(event)
    }

    /// Leaves the call to the host's own permissions.
    pub fn unchanged() -> Value {
        json!({})
    }

    pub(super) fn rewritten(self, event: &Event, command: String, ask: bool) -> Value {
        let mut input = event.tool_input.clone();
        input.insert("command".into(), command.into());
        let mut output = match self {
            // In these modes the user has chosen that their rules or a classifier judge each command.
            Self::Claude
                if matches!(
                    event.permission_mode.as_deref(),
                    Some("auto" | "dontAsk" | "plan")
                ) =>
            {
                json!({"updatedInput": input})
            }
            // Some versions drop a rewrite that comes with no decision.
            Self::Claude if ask => json!({"permissionDecision": "ask", "updatedInput": input}),
            // Codex takes any other decision or field for a failure, and runs the original.
            Self::Claude | Self::Codex => {
                json!({"permissionDecision": "allow", "updatedInput": input})
            }
            Self::Gemini => json!({"tool_input": input}),
        };
        output["hookEventName"] = self.config().event.into();
        json!({"hookSpecificOutput": output})
    }

    /// With no matcher, the hook sees every tool.
    pub(super) fn settings(self, check: &str, release: &str) -> Value {
        let groups = |command| json!([{"hooks": [{"type": "command", "command": command}]}]);
        let mut hooks = json!({self.config().event: groups(check)});
        self.config().after.iter().for_each(|event| hooks[event] = groups(release));
        let mut settings = self.config().needs.clone();
        settings.insert("hooks".into(), hooks);
        settings.into()
    }
}
