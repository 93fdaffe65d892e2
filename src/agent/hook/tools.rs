//! What a tool call would do, by `policies/hooks.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use super::{AgentHost, Blocked, Event};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Hooks {
    commands: Vec<&'static str>,
    paths: Vec<&'static str>,
    hosts: BTreeMap<&'static str, HostConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HostConfig {
    pub event: &'static str,
    pub after: Vec<&'static str>,
    pub runs_alone: Option<&'static str>,
    pub settings: &'static str,
    pub project_variable: Option<&'static str>,
    tools: BTreeMap<&'static str, Kind>,
    pub layers: Vec<&'static str>,
    pub moved_to: &'static str,
    pub off_when: serde_json::Map<String, Value>,
    pub pid_variable: Option<&'static str>,
    pub no_sandbox: serde_json::Map<String, Value>,
    #[serde(default)]
    pub sandbox_by_default: bool,
    #[serde(default)]
    pub only_at_top: bool,
    pub trust: Option<Trust>,
    pub rules_see: Spelling,
    #[serde(default)]
    pub keeps_cd: bool,
    #[serde(default)]
    pub aliases: Vec<&'static str>,
    #[serde(default)]
    pub loads: Vec<&'static str>,
    #[serde(default)]
    pub needs: serde_json::Map<String, Value>,
    pub transcripts: Option<&'static str>,
    #[serde(default)]
    pub readable: Vec<&'static str>,
    #[serde(default)]
    pub writable: Vec<&'static str>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Spelling {
    Plain,
    Quoted,
}

/// Whose way of trusting a directory and approving a hook.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Trust {
    Codex,
    Gemini,
}

static HOOKS: LazyLock<Hooks> = builtin!("hooks");

impl AgentHost {
    pub(super) fn config(self) -> &'static HostConfig {
        &HOOKS.hosts[self.name()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Shell,
    Patch,
    Read,
    Write,
    Edit,
    Search,
    List,
    Script,
    Blocked,
    Harmless,
}

pub(super) enum ToolAction<'a> {
    Shell(&'a str),
    /// Paths as the model wrote them.
    Files(Vec<(Kind, String)>),
    Nothing,
}

pub(super) fn action(agent: AgentHost, event: &Event) -> Result<ToolAction<'_>, Blocked> {
    let Event { tool_name: tool, tool_input: input, .. } = event;
    let text = |key: &str| match input.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str())),
        Some(_) => Err(agent.malformed(format_args!("`{key}` of `{tool}` is not a string"))),
    };
    let missing = |what| agent.malformed(format_args!("`{tool}` has no {what}"));
    let paths = || {
        let listed = |key: &&str| match input.get(*key) {
            Some(Value::Array(items)) => {
                items.iter().map(|it| it.as_str().ok_or_else(|| missing("list of paths"))).collect()
            }
            _ => Vec::from_iter(text(key).transpose()),
        };
        HOOKS.paths.iter().flat_map(listed).collect()
    };
    let each = |kind, paths: Vec<&str>| paths.into_iter().map(|p| (kind, p.to_owned())).collect();
    let has_command = || HOOKS.commands.iter().any(|key| input.contains_key(*key));

    let kind = match agent.config().tools.get(tool.as_str()) {
        Some(kind) => *kind,
        None if tool.starts_with("mcp_") => Kind::Harmless,
        None if has_command() => Kind::Blocked,
        None if HOOKS.paths.iter().any(|key| input.contains_key(*key)) => Kind::Write,
        None => Kind::Harmless,
    };
    let named: Result<Vec<&str>, Blocked> = match kind {
        Kind::Harmless => return Ok(ToolAction::Nothing),
        Kind::Blocked => return Err(Blocked::Unchecked(tool.clone())),
        Kind::Shell => {
            return text("command")?.map(ToolAction::Shell).ok_or_else(|| missing("command"));
        }
        Kind::Patch => Ok(patched(text("command")?.unwrap_or_default())),
        _ => paths(),
    };
    let mut named = named?;
    if kind == Kind::Script && named.is_empty() {
        return Ok(ToolAction::Nothing);
    }
    if matches!(kind, Kind::Search | Kind::List) && named.is_empty() {
        named.push(".");
    }
    let mut files: Vec<_> = each(kind, named);
    if let (Kind::List, Some(pattern)) = (kind, text("pattern")?) {
        let fixed = fixed_part(pattern).ok_or_else(|| Blocked::Ambiguous(pattern.to_owned()))?;
        for (_, dir) in &mut files {
            *dir = std::path::Path::new(dir).join(fixed).display().to_string();
        }
    }
    if files.is_empty() { Err(missing("path")) } else { Ok(ToolAction::Files(files)) }
}

pub(super) fn path_fields(event: &Event) -> Vec<&Value> {
    HOOKS.paths.iter().filter_map(|key| event.tool_input.get(*key)).collect()
}

/// Every file that a patch names. Codex trims its lines, so a header counts however it is indented.
fn patched(patch: &str) -> Vec<&str> {
    let headers = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let named = patch.lines().filter_map(|line| {
        headers.iter().find_map(|header| line.trim_start().strip_prefix(header))
    });
    named
        .flat_map(|path| [path.trim(), path.strip_prefix(' ').unwrap_or(path).trim_end()])
        .collect()
}

/// The directories of a glob before its first wildcard. `None` if the rest could lead out of them.
fn fixed_part(pattern: &str) -> Option<&str> {
    let wild = pattern.find(['*', '?', '[', '{', '(', '\\']).unwrap_or(pattern.len());
    let (fixed, rest) = pattern.split_at(pattern[..wild].rfind('/').map_or(0, |slash| slash + 1));
    (!["..", "{/", ",/"].iter().any(|way_out| rest.contains(way_out))).then_some(fixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_both_ends_of_a_move() {
        let patch =
            "*** Begin Patch\r\n  *** Update File: a b\r\n*** Move to: c\n@@\n+*** Add File: d\n";
        let mut named = patched(patch);
        named.dedup();
        assert_eq!(named, ["a b", "c"]);
    }

    #[test]
    fn a_glob_is_judged_where_it_starts() {
        assert_eq!(fixed_part("**/*.rs"), Some(""));
        assert_eq!(fixed_part("/home/me/.ssh/id_*"), Some("/home/me/.ssh/"));
        assert_eq!(fixed_part("../x/*"), Some("../x/"));
        assert_eq!(fixed_part("*/../../*"), None);
        assert_eq!(fixed_part("{/etc,a}/*"), None);
    }

    #[test]
    fn a_damaged_call_is_blocked_or_still_judged_as_its_tool() {
        for (agent, tool, input) in [
            (AgentHost::Claude, "Bash", r#"{"command": "echo \"\u00e9\"", "timeout": 1e3}"#),
            (AgentHost::Claude, "Glob", r#"{"path": "~/é%2e", "pattern": "a/*.{b,c}"}"#),
            (AgentHost::Codex, "apply_patch", r#"{"command": "*** Add File: é\n+x\n"}"#),
            (AgentHost::Gemini, "write_file", r#"{"file_path": "a/../b", "content": [null]}"#),
        ] {
            let call = format!(r#"{{"cwd": "/w", "tool_name": "{tool}", "tool_input": {input}}}"#);
            crate::fuzz::bytes(&[call], 3000, |bytes| {
                let Ok(event) = agent.read(bytes) else { return false };
                let action = action(agent, &event);
                assert!(event.tool_name != tool || !matches!(action, Ok(ToolAction::Nothing)));
                action.is_ok()
            });
        }
    }
}
