//! `pinfold step`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use clap::Args;

use super::actions::append;
use super::exec::ExecFlags;
use super::launch::{Observed, take_signals};
use super::{CommandOutput, Context, Failure};
use crate::contract::plan::Lane;
use crate::contract::variable_name;
use crate::exit;
use crate::host::{Host, canonicalize_existing};
use crate::project::{Ask, Project, Selection};
use crate::receipt::Receipt;
use crate::report::{self, Text, at_most, github};
use crate::scheduler::RunOptions;
use crate::supervisor::job::{Output, Stream};
use crate::supervisor::{Settings, locked};
use crate::tools::step::{Exports, Handover, Log, StandIns, expanded};

/// What the runner itself uses where a workflow names no shell.
const DEFAULT_SHELL: [&str; 2] = ["bash", "-e"];
const MAX_SCRIPT_BYTES: u64 = 8 << 20;
const MAX_NAMED: usize = 10;

#[derive(Args)]
#[command(after_help = "In a workflow: shell: pinfold step --net registry:npm {0}")]
pub struct Step {
    #[command(flatten)]
    flags: ExecFlags,
    /// Let it set this variable for later steps, and see it. PATH stands for GITHUB_PATH too
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = variable_name)]
    export: Vec<String>,
    /// Let it have the runner mask values for the rest of the job
    #[arg(long)]
    masks: bool,
    /// Let public hosts that no grant lists be reached, and record them
    #[arg(long, value_name = "WHAT")]
    observe: Option<Observed>,
    /// Also record the files and system calls that are denied; this slows the step
    #[arg(long)]
    trace: bool,
    /// The script, after its interpreter if that is not `bash -e`
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    words: Vec<OsString>,
}

impl Step {
    pub fn execute(self, mut context: Context) -> Result<CommandOutput, Failure> {
        let Self { flags, export, masks, observe, trace, words: mut argv } = self;
        if flags.grants.profile.is_some() {
            return Err(Failure::usage("--profile is for `exec`: a step is no agent's shell"));
        }
        let path = canonicalize_existing(&context.host.cwd.join(argv.pop().unwrap_or_default()));
        let script = crate::disk::read(&path, MAX_SCRIPT_BYTES).map_err(|error| {
            let fix = "End the `shell:` line with {0}.";
            Failure::usage(format_args!(
                "cannot read the script {}: {error}\n{fix}",
                path.display()
            ))
        })?;
        let text = String::from_utf8_lossy(&script).into_owned();
        let about_temp = real_temp(&text, &context.host);
        let stand_ins = StandIns::new(&context.host, &path, script).map_err(|error| {
            Failure::new(
                exit::CANNOT_CONFINE,
                format_args!("cannot make a folder in RUNNER_TEMP: {error}"),
            )
        })?;
        if argv.is_empty() {
            argv.extend(DEFAULT_SHELL.map(OsString::from));
        }
        argv.push(stand_ins.script().into());

        // An earlier step can make `working-directory` a link or put a contract there, so the
        // workspace and the flags' paths go by the checkout.
        let top = checkout(&context.host).map_or(context.host.cwd.clone(), canonicalize_existing);
        let here =
            Some(std::mem::replace(&mut context.host.cwd, top.clone())).filter(|it| *it != top);
        let mut keys = flags.apply(&mut context);
        // A grant takes a step's caches away, so none is made for a variable that nobody has set yet.
        let set = export.iter().filter(|name| context.host.variable(name).is_some());
        keys.env.get_or_insert_default().extend(set.map(|name| name.clone().into()));
        let Context { host, selection, json, warm } = context;
        let (observe_network, cwd) = (observe.is_some(), selection.cwd.clone().or(here));
        let project =
            Project::open_anywhere(host, Selection { observe_network, cwd, ..selection })?;

        let (stand_ins, log) = (Arc::new(stand_ins), Mutex::new(Log::new(masks)));
        let lost = std::sync::OnceLock::new();
        let show = |stream, lines: String| {
            let written = match stream {
                Stream::Stdout if !json => io::stdout().write_all(lines.as_bytes()),
                _ => io::stderr().write_all(lines.as_bytes()),
            };
            if let Err(error) = written {
                lost.get_or_init(|| format!("Some of the step's output was lost: {error}"));
            }
        };
        let take = |stream, bytes: &[u8]| show(stream, locked(&log).take(stream, bytes));
        let (signals, door) = (Some(take_signals()?), Arc::clone(&stand_ins));
        let settings = Settings { warm, signals, trace, door: Some(door), ..Settings::default() };
        let options = RunOptions { output: Output::Capture(&take), ..RunOptions::default() };
        let ask = Ask::Command { argv, lane: Lane::Human, flags: Box::new(keys) };
        let receipt = project.run(&ask, settings, &options)?;

        let mut log = locked(&log);
        show(Stream::Stderr, log.end(Stream::Stderr));
        show(Stream::Stdout, log.end(Stream::Stdout) + &log.close());
        let mut handover = Handover::of(&stand_ins, Exports(&export), &log);
        let host = project.host();
        let warnings = [log.warning(), left_out(&text, host, &receipt), about_temp];
        handover.warnings.extend(warnings.into_iter().flatten());
        handover.errors.extend(lost.get().cloned());
        let (commands, is_whole) = hand_over(handover, host, &receipt, &log);
        show(Stream::Stdout, commands);

        let code = receipt.exit_code.unwrap_or(exit::CANNOT_CONFINE).max(u8::from(!is_whole));
        let mut stderr = Text::default();
        stderr.lines("", log.masked(report::summary(&receipt).as_str()));
        Ok(if json {
            CommandOutput::json(code, &receipt)
        } else {
            CommandOutput { code, stderr, ..CommandOutput::default() }
        })
    }
}

fn checkout(host: &Host) -> Option<&Path> {
    host.variable("GITHUB_WORKSPACE").map(Path::new)
}

/// A workflow's own `env:` cannot be told from its secrets, so neither passes unasked.
fn left_out(script: &str, host: &Host, receipt: &Receipt) -> Option<String> {
    let given = &receipt.steps.iter().find(|step| step.exit_code.is_some())?.variables;
    let is_left_out =
        |name: &&str| host.variable(name).is_some() && !given.iter().any(|it| it == name);
    let names =
        at_most(MAX_NAMED, expanded(script).into_iter().filter(is_left_out).map(str::to_owned));
    (!names.is_empty()).then(|| {
        format!(
            "The script names {}, which it was not given. Add --env NAME to the `shell:` line, or \
             --secret NAME@HOST for a token.",
            names.join(", ")
        )
    })
}

/// The folder may lie in the step's own home, where a write would succeed and be lost.
fn real_temp(script: &str, host: &Host) -> Option<String> {
    let temp = host.variable("RUNNER_TEMP")?.to_str()?;
    let cwd = host.cwd.to_string_lossy();
    let mut uses = script.split(temp).skip(1).chain(cwd.strip_prefix(temp));
    uses.any(|rest| !rest.starts_with("/pinfold")).then(|| {
        format!(
            "The step uses {temp}, and can neither read nor change what is there. Use $RUNNER_TEMP, \
             which is {temp}/pinfold."
        )
    })
}

/// Writes the runner's files. Returns the commands for its log, and whether all went well.
fn hand_over(mut handover: Handover, host: &Host, receipt: &Receipt, log: &Log) -> (String, bool) {
    let mut commands = github::annotations(receipt, checkout(host), &|text| log.masked(text));
    let mut told = if commands.is_empty() { Text::default() } else { report::summary(receipt) };
    told.each("", handover.errors.iter().chain(&handover.warnings));
    if !told.as_str().is_empty() {
        handover.lead_summary(github::block(log.masked(told.as_str())));
    }
    for (variable, text) in handover.files.iter().filter(|(_, text)| !text.is_empty()) {
        let written = host.variable(variable).map(|file| append(file.as_ref(), text));
        handover.errors.extend(written.and_then(Result::err));
    }
    for (level, messages) in [("warning", &handover.warnings), ("error", &handover.errors)] {
        commands.extend(messages.iter().map(|message| github::own(level, &log.masked(message))));
    }
    (commands, handover.errors.is_empty())
}
