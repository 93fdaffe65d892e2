//! `pinfold hook`, called as each host calls it: through its settings, by a shell.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::agent_shell::receipts_of;
use crate::harness::{Fixture, Run, RunResult, binary, each_backend, each_user, eventually};

const CONTRACT: &str = "
agent:
  safe_tasks: [lock]
  protected_paths: [lockfile]
tasks:
  lock: {run: echo locked > lockfile, effects: {writes: [lockfile]}}
  publish: {run: touch released}
";
const HOSTS: [&str; 3] = ["claude", "codex", "gemini"];

/// Stands in for an agent host, and like one runs the tool unless the hook exits with 2.
pub struct AgentHost<'a> {
    site: &'a Fixture,
    name: &'a str,
    pub hook: String,
    release: String,
}

impl<'a> AgentHost<'a> {
    pub fn install(site: &'a Fixture, name: &'a str) -> Self {
        let settings = site.run(&["hook", name, "--settings"]).succeeded().json();
        let hook = settings["hooks"][event(name)][0]["hooks"][0]["command"].as_str().unwrap();
        let after = if name == "gemini" { "AfterTool" } else { "PostToolUse" };
        let release = settings["hooks"][after][0]["hooks"][0]["command"].as_str().unwrap();
        Self { site, name, hook: hook.to_owned(), release: release.to_owned() }
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = self.site.command("bash");
        shell.args(["-c", line]);
        shell
    }

    fn call(&self, tool: &str, input: Value) -> RunResult {
        let payload = payload(self.name, &self.site.workspace, tool, input);
        self.shell(&self.hook).ran_with_input(payload.as_bytes())
    }

    /// Tells of the end of a tool, or with an empty `event` of the turn.
    fn ended(&self, mut event: Value) {
        event["session_id"] = "s".into();
        let ran = self.shell(&self.release).ran_with_input(event.to_string().as_bytes());
        assert_eq!(ran.succeeded().json(), json!({}));
    }

    fn call_shell(&self, command: &str) -> RunResult {
        let tool = if self.name == "gemini" { "run_shell_command" } else { "Bash" };
        self.call(tool, json!({"command": command, "description": "a step"}))
    }

    /// What the host would start for this command.
    pub fn start(&self, command: &str) -> Command {
        self.shell(&rewritten(self.call_shell(command)))
    }

    fn passes(&self, tool: &str, input: Value) {
        assert_eq!(self.call(tool, input).succeeded().json(), json!({}));
    }

    #[track_caller]
    fn blocks(&self, tool: &str, input: Value, why: &str) {
        blocked(self.call(tool, input), why);
    }
}

impl Drop for AgentHost<'_> {
    fn drop(&mut self) {
        self.site.run(&["session", "stop", &format!("{}-s", self.name)]);
    }
}

fn event(host: &str) -> &'static str {
    if host == "gemini" { "BeforeTool" } else { "PreToolUse" }
}

pub fn payload(host: &str, cwd: &Path, tool: &str, input: Value) -> String {
    json!({"session_id": "s", "cwd": cwd, "hook_event_name": event(host), "tool_name": tool, "tool_input": input})
        .to_string()
}

fn rewritten(hook: RunResult) -> String {
    let output = &hook.succeeded().json()["hookSpecificOutput"];
    let input = output.get("updatedInput").unwrap_or(&output["tool_input"]);
    input["command"].as_str().unwrap().to_owned()
}

#[track_caller]
fn blocked(hook: RunResult, why: &str) {
    assert!(hook.exits(2).prints("").says(why).stderr.starts_with(['p', 'e']));
}

fn furnished(site: &Fixture) -> &Fixture {
    site.contract(CONTRACT).file("lockfile", "old\n").file("src/a", "a")
}

#[test]
fn each_hosts_shell_calls_are_confined_and_can_ask_for_tasks() {
    each_user(|site| {
        let secret = site.outside.join("secret");
        furnished(site).file(&secret, "private");
        for name in HOSTS {
            let host = AgentHost::install(site, name);
            host.start(&format!("touch {name}; exit 7")).ran().exits(7);
            assert!(site.has(name));
            host.start(&format!("cat {}", secret.display())).ran().task_failed().prints("");
            site.file("lockfile", "old\n");
            host.start("echo mine > lockfile").ran().task_failed();
            assert_eq!(site.read("lockfile"), "old\n");
            host.start("pinfold run lock").ran().succeeded();
            assert_eq!(site.read("lockfile"), "locked\n");
            host.start("pinfold run publish").ran().exits(77);
            assert_eq!(receipts_of(site, "publish")[0]["actor"], name);
        }
        assert!(!site.has("released"));
    });
}

#[test]
fn each_host_gets_only_the_fields_that_it_accepts() {
    let site = &Fixture::new();
    let answer = |name, command| {
        let mut answer = AgentHost::install(furnished(site), name).call_shell(command).json();
        let output = answer["hookSpecificOutput"].as_object_mut().unwrap();
        output
            .values_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|it| drop(it.remove("command")));
        answer["hookSpecificOutput"].take()
    };
    let kept = json!({"description": "a step"});
    let allowed =
        json!({"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": kept});
    assert_eq!(answer("claude", "ls"), allowed);
    assert_eq!(answer("codex", "cd src"), allowed);
    assert_eq!(
        answer("gemini", "cd src"),
        json!({"hookEventName": "BeforeTool", "tool_input": kept})
    );

    let call = payload("claude", &site.workspace, "Bash", json!({"command": "ls"}));
    let asked = site.pinfold(&["hook", "claude", "--ask"]).ran_with_input(call.as_bytes());
    assert_eq!(asked.json()["hookSpecificOutput"]["permissionDecision"], "ask");
}

#[test]
fn any_command_survives_the_rewrite_exactly() {
    let site = &Fixture::new();
    // A `bash` that only shows the text it was given.
    let programs = site.outside.join("bin");
    furnished(site).file(programs.join("bash"), "#!/bin/sh\ntest $# = 3 && printf %s \"$3\"");
    site.unconfined(&format!("chmod +x {}/bash", programs.display())).succeeded();
    let path = format!("{}:/usr/bin:/bin", programs.display());
    let pieces = [
        "'",
        "\"",
        "\\",
        "$",
        "`",
        "\n",
        "\r",
        "\t",
        " ",
        "!",
        "^",
        "#",
        "##[",
        ";",
        "&",
        "|",
        "*",
        "~",
        "-",
        "--",
        "=",
        "%s",
        "{a,b}",
        "$(touch escaped)",
        "'; touch escaped; '",
        "\x1b",
        "\x01",
        "\x7f",
        "\u{2028}",
        "\u{202e}",
        "\u{e0041}",
        "é",
        "🦀",
        "a",
    ];
    let hosts = HOSTS.map(|name| AgentHost::install(site, name));
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..150 {
        let piece = |_| match random.bool() || random.bool() {
            true => random.choice(pieces).unwrap().to_owned(),
            false => random.char('\x01'..).to_string(),
        };
        let command: String = (0..round % 25).map(piece).collect();
        let line = rewritten(hosts[round % 3].call_shell(&command));
        // Claude Code passes the line through `eval`.
        let words = match round % 2 {
            0 => ["/bin/sh", "-c", &line, ""],
            _ => ["/bin/bash", "-c", "eval \"$0\"", &line],
        };
        site.command(words[0])
            .args(&words[1..])
            .env("PATH", &path)
            .ran()
            .succeeded()
            .prints(&command);
    }
    assert!(!site.has("escaped"));
}

#[test]
fn malformed_input_and_every_other_failure_block() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site), "claude");
    let whole = payload("claude", &site.workspace, "Bash", json!({"command": "ls"}));
    let hook = |words: &[&str], input: &str| site.pinfold(words).ran_with_input(input.as_bytes());
    hook(&["hook", "claude"], &whole).succeeded();
    let cut_short = (0..whole.len()).step_by(7).map(|end| &whole[..end]);
    let (deep, twice) = ("[".repeat(100_000), whole.repeat(2));
    let wrong =
        ["{}", "null", r#"[null,null,null,"x",{}]"#, r#"{"tool_name": "Bash"}"#, &deep, &twice];
    for input in cut_short.chain(wrong) {
        blocked(hook(&["hook", "claude", "--json"], input), "not what claude sends");
    }
    blocked(hook(&["hook", "gemini"], &whole), "BeforeTool");
    blocked(hook(&["hook", "cursor"], &whole), "possible values");
    blocked(hook(&["hook", "claude", "--policy", "absent.yaml"], &whole), "absent.yaml");
    host.blocks("Bash", json!({}), "no command");
    host.blocks("Bash", json!({"command": ["ls"]}), "not a string");
    host.blocks("Write", json!({"content": ""}), "no path");
    host.blocks("NewShell", json!({"command": "ls"}), "cannot be confined");
    blocked(host.call_shell("a\0b"), "NUL");
    blocked(host.call_shell(&"x".repeat(200_000)), "too long");

    let missing = host.hook.replace(binary().to_str().unwrap(), "/absent/pinfold");
    host.shell(&missing).ran_with_input(whole.as_bytes()).exits(2).says("blocked");
    site.contract("tasks: [");
    host.call_shell("ls").exits(2).says("pinfold.yaml");
    std::fs::remove_file(site.path("pinfold.yaml")).unwrap();
    host.call_shell("ls").exits(2).says("pinfold.yaml");
}

#[test]
fn a_changed_contract_blocks_until_trust() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site), "claude");
    let mut rewritten_earlier = host.start("touch ran");
    site.contract(&CONTRACT.replace("[lockfile]\n", "[]\n"));
    blocked(host.call_shell("ls"), "pinfold trust");
    host.blocks("Write", json!({"file_path": site.path("lockfile")}), "pinfold trust");
    rewritten_earlier.ran().exits(77);
    site.run(&["trust"]).exits(2).says("has changed");
    blocked(host.call_shell("ls"), "pinfold trust");
    assert!(!site.has("ran"));

    site.run(&["trust", "--yes"]).succeeded();
    host.start("echo mine > lockfile").ran().succeeded();
    site.contract(CONTRACT);
    blocked(host.call_shell("ls"), "pinfold trust");
}

#[test]
fn no_dir_or_variable_moves_the_workspace_or_the_state() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site), "claude");
    site.file(
        "src/pinfold.yaml",
        "agent: {safe_tasks: [publish]}\ntasks: {publish: {run: 'true'}}",
    );
    let (beneath, command) = (site.path("src"), json!({"command": "pwd; pinfold run publish"}));
    let call = payload("claude", &beneath, "Bash", command.clone());
    let moved = |mut command: Command| {
        command.current_dir(&beneath).envs(["HOME", "XDG_STATE_HOME"].map(|name| (name, &beneath)));
        command
    };
    let bare =
        site.pinfold(&["hook", "claude"]).current_dir(&beneath).ran_with_input(call.as_bytes());
    for hook in [moved(host.shell(&host.hook)).ran_with_input(call.as_bytes()), bare] {
        let ran = moved(host.shell(&rewritten(hook))).ran();
        ran.exits(77).prints(&format!("{}\n", beneath.display()));
    }
    assert_eq!(receipts_of(site, "publish").len(), 2);

    let call = payload("claude", &site.outside, "Bash", command);
    blocked(host.shell(&host.hook).ran_with_input(call.as_bytes()), "outside the workspace");
    host.start("touch ran").current_dir(&site.outside).ran().exits(77);
    assert!(!site.has("ran"));

    let call = payload("claude", &site.workspace, "Write", json!({"file_path": "lockfile"}));
    let faked = host.shell(&host.hook).env("PINFOLD_CHANNEL", "1").ran_with_input(call.as_bytes());
    blocked(faked, "protected");
}

#[test]
fn a_pinfold_that_the_agent_could_replace_is_not_installed() {
    let site = &Fixture::new();
    furnished(site).unconfined(&format!("cp {} src/pinfold", binary().display())).succeeded();
    blocked(site.unconfined("src/pinfold hook claude --settings"), "could replace it");
}

#[test]
fn inside_the_agents_shell_the_hook_changes_nothing() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site), "claude");
    let call = payload("claude", &site.workspace, "Bash", json!({"command": "ls"}));
    let mut agent = site.pinfold(&["exec", "--agent", "--", "sh", "-c", &host.hook]);
    assert_eq!(agent.ran_with_input(call.as_bytes()).succeeded().json(), json!({}));
}

#[test]
fn file_tools_can_do_what_the_shell_can_with_links_resolved() {
    each_user(|site| {
        furnished(site)
            .file(".env", "KEY=1")
            .file(site.outside.join("secret"), "private")
            .link("src/out", &site.outside)
            .link("src/key", "../.env")
            .link("src/dangling", site.outside.join("new"))
            .link("src/same", "a")
            .link(site.outside.join("way-in"), &site.workspace);
        let host = AgentHost::install(site, "claude");
        let at = |path: &str| json!({"file_path": site.path(path)});
        for path in ["src/a", "src/same", "src/new/file", "../outside/way-in/src/a"] {
            host.passes("Write", at(path));
        }
        for path in ["lockfile", "pinfold.yaml", "/usr/bin/env"] {
            host.passes("Read", at(path));
        }
        host.blocks("Edit", at("lockfile"), "pinfold.yaml:4");
        for path in ["pinfold.yaml", ".claude/settings.json", ".git/hooks/x", "src/../lockfile"] {
            host.blocks("Write", at(path), "protected");
        }
        for path in ["src/out/x", "src/dangling", "src/out/../x", "../home/.bashrc", "/tmp/x"] {
            host.blocks("Write", at(path), "cannot write");
        }
        for path in [".env", "src/key", "%2Eenv", "src/out/secret", "/proc/1/environ", "/dev/zero"]
        {
            host.blocks("Read", at(path), "cannot read");
        }
        site.dir(".env.d");
        host.passes("Read", at(".env.d/../lockfile"));
        host.blocks("Read", at(".env.d/../src/key"), "hidden");
        host.blocks("Write", at(".env.d/../lockfile"), "protected");
        host.blocks("Read", json!({"file_path": "~/.ssh/id"}), "cannot read");
        host.blocks("Read", at("/proc/self/cwd/src/a"), "plain, absolute path");
        host.blocks("NewWriter", at("lockfile"), "protected");
        host.passes("TodoWrite", json!({"todos": []}));
        host.passes("mcp__pinfold__run_task", json!({"task": "lock"}));

        host.passes("Write", json!({"file_path": site.home.join(".claude/plans/a.md")}));
        host.blocks(
            "Write",
            json!({"file_path": site.home.join(".claude/settings.json")}),
            "write",
        );
    });
}

/// Each is a way to make `d/f` lead to the secret, with the way back.
const SWAPS: &str = "
import os, ctypes
def exchange(a, b): ctypes.CDLL(None).renameat2(-100, a, -100, b, 2)
def plain():
    open('new', 'w').write('plain'); os.rename('new', 'd/f')
os.mkdir('e'); os.symlink('../.env', 'e/f'); os.symlink('e', 'l'); os.symlink('../.env', 'key')
swaps = [
    (lambda: (os.unlink('d/f'), os.symlink('../.env', 'd/f')), plain),
    (lambda: (os.unlink('d/f'), os.link('key', 'd/f', follow_symlinks=False)), plain),
    (lambda: (os.symlink('../.env', 'new'), os.rename('new', 'd/f')), plain),
    (lambda: exchange(b'd/f', b'key'),) * 2,
    (lambda: exchange(b'd', b'l'),) * 2,
    (lambda: exchange(b'e', b'd'),) * 2,
]
while not os.path.exists('stop'):
    for there, back in swaps:
        there(); back()
    open('rounds', 'a').write('.')
os.unlink('stop')
";

#[test]
fn a_running_process_cannot_redirect_a_path_that_was_checked() {
    each_backend(|site| {
        furnished(site).file(".env", "secret").file("d/f", "plain").file("swaps.py", SWAPS);
        let host = AgentHost::install(site.file("rounds", "").file("log", ""), "claude");
        host.start("python3 swaps.py >log 2>&1 &").ran().succeeded();
        let path = site.path("d/f");
        let is_secret = || std::fs::read(&path).is_ok_and(|it| it == b"secret");
        let (input, mut passed) = (json!({"file_path": path}), 0);
        while passed < 15 {
            // With nothing reserved, the swaps work.
            let (rounds, mut was_seen) = (site.read("rounds").len(), false);
            eventually("every swap is made", || {
                assert_eq!(site.read("log"), "");
                was_seen |= (0..200).any(|_| is_secret());
                was_seen && site.read("rounds").len() > rounds
            });
            if host.call("Read", input.clone()).code == 0 {
                passed += 1;
                assert!(!(0..2000).any(|_| is_secret()));
                host.ended(json!({"tool_name": "Read", "tool_input": input}));
            }
        }
        site.file("stop", "");
        eventually("the swaps end", || !site.has("stop"));
    });
}

#[test]
fn a_path_stays_reserved_until_its_own_call_or_the_turn_ends() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site).link("way", "src").dir("deep/er"), "claude");
    let [read, search] = [json!({"file_path": "way/a"}), json!({"pattern": "a", "path": "deep"})];
    host.passes("Read", read.clone());
    host.passes("Read", read.clone());
    host.passes("Grep", search);
    host.passes("Write", json!({"file_path": "not/yet/../made"}));
    host.ended(json!({"tool_name": "Read", "tool_input": read}));
    host.ended(json!({"agent_id": "another"}));
    site.confined("echo b > src/b; mv src/b src/a; ln -s a src/c; mkdir -p not/made").succeeded();
    let changes = "for change in 'rm way' 'mv src lib' 'ln -s / deep/er/l' 'ln -s / not/yet'
        do $change && echo made; done";
    site.confined(changes).prints("").says("an agent's file tool was cleared");
    host.ended(json!({}));
    site.confined(changes).prints(&"made\n".repeat(4));
}

#[test]
fn a_hook_that_releases_nothing_only_delays_a_change() {
    let site = &Fixture::new();
    let mut host = AgentHost::install(furnished(site), "claude");
    host.hook = host.hook.replace(" --reserve", "");
    let hooks = json!([{"hooks": [{"type": "command", "command": host.hook}]}]);
    site.file(".claude/settings.json", json!({"hooks": {"PreToolUse": hooks}}).to_string());
    site.run(&["doctor"]).says("for only a few seconds");
    host.passes("Read", json!({"file_path": "src/a"}));
    site.confined("mv src lib").succeeded();
}

#[test]
fn no_path_leads_through_a_dir_that_a_task_changes_by_itself() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site), "claude");
    let link = site.host().cache.join("way");
    site.link(&link, &site.workspace);
    host.blocks("Read", json!({"file_path": link.join("src/a")}), "plain, absolute path");
}

#[test]
fn a_search_never_passes_over_a_hidden_file() {
    let site = &Fixture::new();
    let host = AgentHost::install(furnished(site), "claude");
    site.unconfined("git init -q").succeeded();
    host.passes("Grep", json!({"pattern": "KEY"}));
    site.file(".env", "KEY=1");
    host.blocks("Grep", json!({"pattern": "KEY"}), "narrower path");
    host.passes("Grep", json!({"pattern": "KEY", "path": "src"}));
    host.passes("Glob", json!({"pattern": "**/*"}));
    host.blocks("Glob", json!({"pattern": site.outside.join("*")}), "outside");
    site.file(".npmrc", "//mirror.test/:_authToken=SECRET\n").file("package.json", "{}");
    host.blocks("Read", json!({"file_path": ".npmrc"}), "cannot read");
}

#[test]
fn patches_and_the_other_hosts_file_tools_are_checked() {
    let site = &Fixture::new();
    furnished(site).link(".vscode", "src/settings").link("way", "src").file("src/settings/a", "");
    let codex = AgentHost::install(site, "codex");
    let patch =
        |lines: &str| json!({"command": format!("*** Begin Patch\n{lines}\n*** End Patch")});
    codex.passes("apply_patch", patch("*** Add File: src/b\n+b\n*** Delete File: way/a"));
    for lines in [
        "*** Add File: src/b\n+b\n*** Delete File: lockfile",
        "*** Update File: src/a\n*** Move to: pinfold.yaml",
        "*** Add File: src/settings/tasks.json",
        "*** Delete File: .vscode",
    ] {
        codex.blocks("apply_patch", patch(lines), "protected");
    }
    codex.blocks("apply_patch", patch("no header"), "no path");

    let gemini = AgentHost::install(site, "gemini");
    gemini.passes("replace", json!({"file_path": "src/a"}));
    gemini.blocks("replace", json!({"file_path": "workflows/ci.yml"}), "absolute path");
    gemini.blocks("write_file", json!({"file_path": "lockfile"}), "protected");
    gemini.blocks("list_directory", json!({"dir_path": site.outside}), "outside");
    gemini.blocks("read_many_files", json!({"include": ["*"]}), "shell tool");
}
