//! The guides do what they show, and the manual's links lead somewhere.
//!
//! A guide's `sh` and `console` blocks run in one bash, in order. Each command must print what the
//! guide shows, and succeed unless `echo $?` follows it.

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{Fixture, Run, binary, each_backend};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// In a guide, any text; alone on a line, any lines.
const GAP: &str = "…";
/// What the shell prints around each command's exit status.
const SEPARATOR: char = '\x1e';

#[derive(Default)]
struct Step {
    command: String,
    output: Vec<String>,
}

fn steps(guide: &str) -> Vec<Step> {
    let (mut steps, mut block) = (Vec::<Step>::new(), "");
    for line in guide.lines() {
        if let Some(language) = line.strip_prefix("```") {
            assert!(["", "sh", "console", "yaml"].contains(&language), "{line} would not be run");
            if language == "sh" {
                steps.push(Step { command: "set -e\n".into(), ..Step::default() });
            } else if block == "sh" {
                steps.last_mut().unwrap().command.push_str("set +e");
            }
            block = language;
        } else if let ("console", Some(command)) = (block, line.strip_prefix("$ ")) {
            steps.push(Step { command: command.into(), ..Step::default() });
        } else if let Some(step) = steps.last_mut() {
            match block {
                "sh" => step.command.extend([line, "\n"]),
                // A quotation that is still open continues the command.
                "console" if step.command.matches('\'').count() % 2 == 1 => {
                    step.command.extend(["\n", line]);
                }
                "console" => step.output.push(line.into()),
                _ => {}
            }
        }
    }
    steps
}

/// The line without what differs from run to run: ids, times, ports and the number of probes.
fn stable(line: &str) -> String {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let (mut stable, mut rest) = (String::new(), line);
    while let Some(start) = rest.find(|c: char| c.is_ascii_alphanumeric()) {
        stable.push_str(&rest[..start]);
        rest = &rest[start..];
        let word = rest[..rest.find(|c| !is_part(c)).unwrap_or(rest.len())].trim_end_matches('.');
        rest = &rest[word.len()..];
        let varies = word.len() == 16 && word.chars().all(|c| c.is_ascii_hexdigit())
            || word.ends_with('s') && word.trim_end_matches(['m', 's']).parse::<f32>().is_ok()
            || stable.ends_with("localhost:")
            || rest.starts_with(" probes passed");
        stable.push_str(if varies { "#" } else { word });
    }
    stable + rest
}

fn line_fits(shown: &str, printed: &str) -> bool {
    let Some((start, shown)) = shown.split_once(GAP) else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| line_fits(shown, rest))
    })
}

fn fits(shown: &[String], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([gap, shown @ ..], _) if gap == GAP => {
            (0..=printed.len()).any(|skipped| fits(shown, &printed[skipped..]))
        }
        ([line, shown @ ..], [first, printed @ ..]) => {
            line_fits(&stable(line), &stable(first)) && fits(shown, printed)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

/// Both streams of the script, in the order that a terminal would show them.
fn transcript(site: &Fixture, script: &str) -> String {
    let bin = site.outside.join("bin");
    site.link(bin.join("pinfold"), binary()).dir("examples");
    // ssh-keygen wants its user in /etc/passwd, where the ordinary one is not.
    let keygen = "#!/bin/sh\nexec unshare --map-root-user /usr/bin/ssh-keygen \"$@\"\n";
    site.file(bin.join("ssh-keygen"), keygen).unconfined("chmod +x ../outside/bin/ssh-keygen");
    let demo = Path::new(CHECKOUT).join("examples/demo");
    Command::new("cp").arg("-R").arg(demo).arg(site.path("examples")).ran().succeeded();
    Command::new("chmod").args(["-R", "a+rX"]).arg(site.path("examples")).ran().succeeded();

    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut bash = site.command("bash");
    bash.args(["-c", script]).env("TMPDIR", &site.outside).process_group(0);
    bash.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    let mut shell = bash.stderr(writer.try_clone().unwrap()).stdout(writer).spawn().unwrap();
    drop(bash);
    let mut printed = String::new();
    reader.read_to_string(&mut printed).unwrap();
    // A guide that goes wrong leaves its server running.
    let _ = kill_process_group(Pid::from_child(&shell), Signal::KILL);
    shell.wait().unwrap();
    printed
}

fn follow(name: &str) {
    let guide = fs::read_to_string(Path::new(CHECKOUT).join("docs/guides").join(name)).unwrap();
    let steps = steps(&guide);
    let report =
        format!("\nstatus=$?; printf '{SEPARATOR}%s{SEPARATOR}' $status; (exit $status)\n");
    let script: String = steps.iter().flat_map(|step| [&step.command, &report]).cloned().collect();
    each_backend(|site| {
        let transcript = transcript(site, &script);
        let mut parts = transcript.split(SEPARATOR);
        let mut faults = Vec::new();
        for (at, Step { command, output }) in steps.iter().enumerate() {
            let (printed, status) = (parts.next().unwrap_or_default(), parts.next());
            let status_is_shown = steps.get(at + 1).is_some_and(|next| next.command == "echo $?");
            if !fits(output, &Vec::from_iter(printed.lines()))
                || status != Some("0") && !status_is_shown
            {
                faults.push(format!("$ {command}\n{printed}(exit {status:?})"));
            }
        }
        assert!(faults.is_empty(), "{name} shows otherwise:\n{}", faults.join("\n\n"));
    });
}

#[test]
fn the_pipeline_guide_does_what_it_shows() {
    follow("pipeline.md");
}

#[test]
fn the_agent_guide_does_what_it_shows() {
    follow("agent.md");
}

#[test]
fn the_audit_guide_does_what_it_shows() {
    follow("audit.md");
}

#[test]
fn output_that_differs_from_a_guide_is_noticed() {
    let shown = ["`a` failed with exit 1 after 4ms in …/x", "…", "end"].map(String::from);
    assert!(fits(&shown, &["`a` failed with exit 1 after 1.2s in /b/x", "more", "end"]));
    assert!(!fits(&shown, &["`a` failed with exit 2 after 4ms in /b/x", "end"]));
    assert!(!fits(&shown, &["`a` failed with exit 1 after 4ms in /b/y", "end"]));
    assert!(!fits(&shown, &["`a` failed with exit 1 after 4ms in /b/x", "end", "more"]));
}

/// The page's lines, without its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("\n```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase();
    let kept = title.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    Some(kept.collect::<String>().replace(' ', "-"))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let dirs = ["", "bpf", "docs", "docs/guides"].map(|dir| Path::new(CHECKOUT).join(dir));
    let files = dirs.iter().flat_map(|dir| dir.read_dir().unwrap()).map(|it| it.unwrap().path());
    let pages: Vec<PathBuf> = files.filter(|it| it.extension() == Some("md".as_ref())).collect();
    let mut broken = Vec::new();
    for page in &pages {
        let text = prose(page).join("\n");
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || prose(&target).iter().any(|line| anchor(line).as_deref() == Some(heading));
            if !target.exists() || !heading.is_empty() && !has_heading() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(pages.len() > 3 && broken.is_empty(), "{broken:#?}");
}
