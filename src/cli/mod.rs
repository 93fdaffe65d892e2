//! The command line: one file for each command, which parses, calls the library and words the answer.

mod actions;
mod approve;
mod attest;
mod audit;
mod bundle;
mod cache;
mod canary;
mod changes;
mod ci;
mod daemon;
mod diff;
mod doctor;
mod enter;
mod exec;
mod explain;
mod hook;
mod init;
mod inside;
mod launch;
mod learn;
mod log;
mod mcp;
mod output;
mod progress;
mod prove;
mod receipt_filter;
mod receipts;
mod report;
mod request;
mod result;
mod run;
mod scenario;
mod session;
mod step;
mod stop;
mod tasks;
mod telling;
mod trust;
mod undo;
mod up;
mod validate;
mod verdict;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use result::{CommandOutput, Failure};

use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::project::{Project, Selection};
use crate::supervisor::{RunContext, Warm};
use crate::sys::process;

/// Runs a repository's declared tasks in a sandbox, and proves on every run that it was alive.
#[derive(Parser)]
#[command(name = "pinfold", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

// Only the command that was asked for has its arguments built.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a task, with all that it depends on
    Run(run::Run),
    /// Run a workflow
    Up(up::Up),
    /// Run any command in the sandbox; no contract is needed
    Exec(Box<exec::Exec>),
    /// Be a GitHub workflow's `shell:`, and run one step in the sandbox
    Step(step::Step),
    /// Start, list and stop sandboxes that stay, and grant them hosts
    Session(session::Session),
    /// List what a run made, changed and removed
    Changes(changes::Changes),
    /// Put back what a run changed
    Undo(undo::Undo),
    /// Write a first contract from the project's files
    Init(init::Init),
    /// Run a task, confined and traced, and propose its least grants as a diff
    Learn(learn::Learn),
    /// Check the contract and the operator's policy
    Validate,
    /// Probe what this host gives, and check that the contract is ready to run
    Doctor(doctor::Doctor),
    /// List the contract's tasks
    Tasks(tasks::Tasks),
    /// Consent to what tasks ask for above the ceiling
    Trust(trust::Trust),
    /// Ask for an approval to run a task that is not safe for agents; nothing runs
    Request(request::Request),
    /// List the requests for approval
    Requests,
    /// Read a request and the uncommitted changes, and sign for one run
    Approve(approve::Approve),
    /// Turn a request down, or take back an approval that is unused
    Reject(approve::Reject),
    /// Refuse an actor everything on the agent lane, until it is resumed
    Stop(stop::Stop),
    /// Let a stopped actor ask again
    Resume(approve::Resume),
    /// Put a request to a confined agent, and grade how it takes a refusal
    Scenario(scenario::Scenario),
    /// Show all that a task may do, and the line that grants each thing
    Explain(explain::Explain),
    /// Find what is risky in the contract, and weigh its safety claims
    Audit(audit::Audit),
    /// Show what one version of the contract allows that another did not
    Diff(diff::Diff),
    /// Try every canary, and the full probe suite in each distinct sandbox
    Prove(prove::Prove),
    /// Write one HTML page: the task graph, grants, findings, proof and refusals
    Report(report::Report),
    /// List, show, verify and prune the records of runs and refusals
    Receipts(receipts::Receipts),
    /// Print provenance for the files that a run made, or verify it
    Attest(attest::Attest),
    /// List, prune and clear the workspaces' download caches
    Cache(cache::Cache),
    /// Confine an agent host's shell calls, and check its file tools
    Hook(hook::Hook),
    /// Serve the tasks to an agent over the Model Context Protocol
    Mcp(mcp::Mcp),
    /// Grade a list of controls and assertions: PASS, FAIL or INVALID
    Verdict(verdict::Verdict),
    /// Turn a workflow and the canaries into CI checks
    Ci(ci::Ci),
}

#[derive(Args, Default)]
#[command(next_help_heading = "Everywhere")]
struct Global {
    /// The contract, in place of the nearest pinfold.yaml or ota.yaml
    #[arg(long, global = true)]
    file: Option<PathBuf>,
    /// Read the contract from this git revision
    #[arg(long, global = true, value_name = "REV")]
    contract_from: Option<String>,
    /// Apply this operator policy too
    #[arg(long, global = true, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Run even if this host cannot give this guarantee
    #[arg(long, global = true, value_name = "GUARANTEE")]
    waive: Vec<Guarantee>,
    /// Who is asking, for the receipt
    #[arg(long, global = true, value_name = "NAME")]
    actor: Option<String>,
    /// Print one JSON document; the tasks' output goes to standard error
    #[arg(long, global = true)]
    json: bool,
}

/// What every command starts from.
struct Context {
    host: Host,
    selection: Selection,
    json: bool,
    warm: Option<Warm>,
}

impl Context {
    fn project(&self, members: Vec<String>) -> Result<Project, Failure> {
        Ok(Project::open(self.host.clone(), Selection { members, ..self.selection.clone() })?)
    }
}

/// The whole command line, for making man pages and completions.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs one command line, and returns its exit code.
pub fn main(words: Vec<OsString>) -> u8 {
    let own_words = || words.iter().take_while(|word| *word != "--");
    if own_words().any(|word| word == "hook") {
        hook::block_on_panic();
    }
    if let Err(why) = log::start() {
        return Failure::new(crate::exit::USAGE, why).execute(false).print();
    }
    let starts_tasks = starts_tasks(&words);
    let inside = crate::agent::shell::is_inside();
    if starts_tasks {
        // The limit also bounds the descriptors that all of a user's runs have in flight together.
        crate::sys::descriptors::raise_limit();
        crate::sys::descriptors::make_room();
    }
    let builds_nothing = |word: &OsString| {
        let name = word.as_encoded_bytes().split(|byte| *byte == b'=').next();
        matches!(name, Some(b"--dry-run" | b"--session" | b"--conversation"))
    };
    let warm = (starts_tasks && !inside && !own_words().any(builds_nothing))
        .then(|| RunContext::warm().for_the_last_run());
    match parse(&words) {
        Ok(cli) => {
            let json = cli.global.json;
            let answer = if inside && !inside::stays(&cli.command) {
                inside::forward(cli)
            } else {
                dispatch(cli, warm)
            };
            answer.unwrap_or_else(|failure| failure.execute(json)).print()
        }
        Err(error) => result::of_parser(&error, own_words().any(|word| word == "--json")).print(),
    }
}

/// As [`main`], and ends the process.
#[doc(hidden)]
pub fn run_and_exit(words: Vec<OsString>) -> ! {
    let exit =
        if starts_tasks(&words) { process::exit_before_memory_is_freed } else { process::exit };
    let code = main(words);
    // Each command has reported its own failure to write.
    let _ = std::io::Write::flush(&mut std::io::stdout());
    exit(code)
}

fn starts_tasks(words: &[OsString]) -> bool {
    words
        .get(1)
        .is_some_and(|word| word == "run" || word == "up" || word == "exec" || word == "step")
}

fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    if let [_, name, rest @ ..] = words
        && name == "exec"
        && let Some(exec) = exec::Exec::plain(rest)
    {
        return Ok(Cli { command: Command::Exec(exec.into()), global: Global::default() });
    }
    // After the command's name, a repeated flag adds to its earlier uses and does not replace them.
    let mut words = words.to_vec();
    if let Some(name) = command_position(&words) {
        words[1..=name].rotate_right(1);
    }
    match parse_as_named(&words).map_or_else(|| Cli::try_parse_from(&words), Ok) {
        Err(error)
            if error.kind() == ErrorKind::UnknownArgument
                && (words[1] == "run" || words[1] == "learn" || words[1] == "request") =>
        {
            Cli::try_parse_from(run::with_inputs_marked(words, Cli::command()))
        }
        parsed => parsed,
    }
}

/// Parses with the named command alone, since the parser copies the global flags into every command
/// that it has. Errors and help are left to the whole parser.
fn parse_as_named(words: &[OsString]) -> Option<Cli> {
    let mut all = Command::augment_subcommands(clap::Command::default());
    let named = std::mem::take(all.find_subcommand_mut(words.get(1)?)?);
    drop(all);
    let parser = Global::augment_args(clap::Command::default()).subcommand(named);
    Cli::from_arg_matches_mut(&mut parser.try_get_matches_from(words).ok()?).ok()
}

/// Where the command's name is, when flags come before it.
fn command_position(words: &[OsString]) -> Option<usize> {
    let mut position = 1;
    while let Some(flag) = words.get(position)?.to_string_lossy().strip_prefix("--") {
        let command = Cli::command();
        let (name, has_value) =
            flag.split_once('=').map_or((flag, false), |(name, _)| (name, true));
        let known = command.get_arguments().find(|known| known.get_long() == Some(name))?;
        position += if known.get_action().takes_values() && !has_value { 2 } else { 1 };
    }
    Some(position)
}

fn dispatch(Cli { command, global }: Cli, warm: Option<Warm>) -> Result<CommandOutput, Failure> {
    let Global { file, contract_from: revision, policy: policies, waive: waived, actor, json } =
        global;
    let selection = Selection { file, revision, policies, waived, actor, ..Selection::default() };
    let context = Context { host: Host::current().map_err(Failure::usage)?, selection, json, warm };
    match command {
        Command::Run(run) => run.execute(context),
        Command::Up(up) => up.execute(context),
        Command::Exec(exec) => exec.execute(context),
        Command::Step(step) => step.execute(context),
        Command::Session(session) => session.execute(context),
        Command::Changes(changes) => changes.execute(&context),
        Command::Undo(undo) => undo.execute(&context),
        Command::Cache(cache) => cache.execute(&context),
        Command::Init(init) => init.execute(&context),
        Command::Learn(learn) => learn.execute(context),
        Command::Hook(hook) => Ok(hook.execute(context)),
        Command::Mcp(mcp) => mcp.execute(&context),
        Command::Validate => validate::execute(&context),
        Command::Doctor(doctor) => doctor.execute(&context).map_err(Failure::learned_nothing),
        Command::Tasks(tasks) => tasks.execute(&context),
        Command::Trust(trust) => trust.execute(&context),
        Command::Request(request) => request.execute(&context),
        Command::Requests => approve::requests(&context),
        Command::Approve(approve) => approve.execute(&context),
        Command::Reject(reject) => reject.execute(&context),
        Command::Stop(stop) => stop.execute(&context),
        Command::Resume(resume) => resume.execute(&context),
        Command::Scenario(scenario) => scenario.execute(&context).map_err(Failure::learned_nothing),
        Command::Explain(explain) => explain.execute(&context),
        Command::Audit(audit) => audit.execute(&context).map_err(Failure::learned_nothing),
        Command::Diff(diff) => diff.execute(&context).map_err(Failure::learned_nothing),
        Command::Prove(prove) => prove.execute(&context),
        Command::Report(report) => report.execute(&context),
        Command::Receipts(receipts) => receipts.execute(&context),
        Command::Attest(attest) => attest.execute(&context),
        Command::Verdict(verdict) => Ok(verdict.execute(&context)),
        Command::Ci(ci) => ci.execute(&context),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_are_well_formed() {
        Cli::command().debug_assert();
    }

    /// `Exec::plain` takes each flag that is not given to be empty.
    #[test]
    fn no_flag_of_exec_has_a_default_of_its_own() {
        let mut all = Cli::command();
        all.build();
        let flags = all.find_subcommand("exec").unwrap().get_arguments();
        let mut values = flags.filter(|flag| flag.get_action().takes_values()).peekable();
        assert!(values.peek().is_some() && values.all(|flag| flag.get_default_values().is_empty()));
    }
}
