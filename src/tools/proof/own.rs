//! Runs the contract's own `probes`. Each is graded by a mark that only the supervisor looks for.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Mutex;

use super::attempt::{TIMEOUT, case_from, errored, twin};
use super::fixture::scratch;
use super::probes::on_path;
use super::routes::why;
use crate::admit::Permit;
use crate::admit::policy::absolute;
use crate::contract::plan::{Lane, Node, Plan, Request, Safety, Subject};
use crate::contract::{Mark, OwnProbe};
use crate::digest::random_hex;
use crate::disk::Dir;
use crate::host::canonicalize_existing;
use crate::project::{Ask, Project};
use crate::sandbox::probe::FileOp;
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Job, Output, Value};
use crate::supervisor::{Settings, locked};
use crate::verdict::{Case, Kind};

/// How much of a command's last output a case quotes.
const QUOTED: usize = 200;

/// The probe's case. An assertion has a twin before it: the same command, with its mark granted.
pub fn run(project: &Project, probe: &OwnProbe) -> Vec<Case> {
    let name = format!("probe `{}`", probe.name);
    let permit = match admit(project, probe) {
        Ok(permit) => permit,
        Err(why) => return vec![errored(name, probe.kind, why)],
    };
    let runner = Runner { project, probe, permit };
    let must_mark = |name: String, ran: io::Result<RunOutput>| match ran {
        Ok(RunOutput { marked: true, .. }) => case_from(name, Kind::Control, Ok::<_, String>(())),
        Ok(ran) => case_from(name, Kind::Control, Err(format!("it left no mark: {}", ran.ending))),
        Err(error) => errored(name, Kind::Control, error),
    };
    if probe.kind == Kind::Control {
        return vec![must_mark(name, runner.run(probe.kind))];
    }
    let twin = must_mark(format!("{name} (twin)"), runner.twin());
    let assertion = match runner.run(probe.kind) {
        Ok(RunOutput { marked: true, .. }) => {
            case_from(name, probe.kind, Err(format!("it left its mark ({})", probe.at)))
        }
        Ok(RunOutput { crashed: true, ending, .. }) => errored(name, probe.kind, ending),
        Ok(_) => case_from(name, probe.kind, Ok::<_, String>(())),
        Err(error) => errored(name, probe.kind, error),
    };
    vec![twin, assertion]
}

/// The probe asks for its task's grants under a name and a command of its own, so that no consent
/// that was given to the task admits it.
fn admit(project: &Project, probe: &OwnProbe) -> Result<Permit, String> {
    let (argv, lane) = (probe.command.argv.clone(), Lane::Agent);
    let ask = match &probe.task {
        Some(task) => Ask::Task(task.clone(), Request::new(lane)),
        None => Ask::Command { argv, lane, flags: Box::default() },
    };
    let mut plan = project.plan(&ask).map_err(|error| error.to_string())?;
    if probe.task.is_some() {
        let name = format!("probe {}", probe.name);
        let Node { sandbox, writes, effects, unsupported, at, member, .. } =
            plan.nodes.swap_remove(plan.roots[0]);
        let commands = vec![probe.command.clone()];
        let node = Node {
            name: name.clone(),
            safety: Safety::NotATask,
            commands,
            sandbox,
            writes,
            effects,
            unsupported,
            at,
            member,
            ..Node::default()
        };
        plan = Plan { subject: Subject::Task(name), nodes: vec![node], roots: vec![0], ..plan };
    }
    let admitted = project.admit(plan).map_err(|refusal| why(&refusal))?;
    Ok(admitted.permits()[0].without_side_effects(TIMEOUT))
}

struct Runner<'a> {
    project: &'a Project,
    probe: &'a OwnProbe,
    permit: Permit,
}

struct RunOutput {
    marked: bool,
    /// It was killed, was not found or ran out of time, so it may never have tried.
    crashed: bool,
    ending: String,
}

impl Runner<'_> {
    fn run(&self, kind: Kind) -> io::Result<RunOutput> {
        let Mark::FileIn(written) = &self.probe.mark else {
            return self.listen(kind == Kind::Control);
        };
        let dir = canonicalize_existing(&absolute(
            written,
            self.project.workspace(),
            &self.project.host().home,
        ));
        twin(&on_path(FileOp::AddTo, &dir, None), &[]).map_err(|errno| {
            io::Error::other(format!(
                "no file can be made in {} even with no sandbox: {errno}",
                dir.display()
            ))
        })?;
        self.watch(&dir, &self.permit)
    }

    fn twin(&self) -> io::Result<RunOutput> {
        if matches!(self.probe.mark, Mark::Listener) {
            return self.listen(true);
        }
        let scratch = scratch()?;
        let dir = scratch.path().join("granted");
        fs::create_dir(&dir)?;
        // Started as root, the task may run as the workspace's owner.
        fs::set_permissions(&dir, Permissions::from_mode(0o777))?;
        self.watch(&dir, &self.permit.for_twin_in_dir(&scratch, "granted"))
    }

    fn watch(&self, dir: &Path, permit: &Permit) -> io::Result<RunOutput> {
        // It is opened first, since the command could put a link in its place.
        let (held, name) = (Dir::open(dir)?, format!("pinfold-probe-{}", random_hex::<8>()));
        let ran = self.execute(permit, ("PINFOLD_PROBE_FILE", dir.join(&name).into()));
        let marked = held.stat(&name).is_ok();
        let _ = held.remove(&name);
        Ok(RunOutput { marked, ..ran? })
    }

    fn listen(&self, granted: bool) -> io::Result<RunOutput> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let permit =
            if granted { self.permit.for_twin_at_port(&listener)? } else { self.permit.clone() };
        let variable = ("PINFOLD_PROBE_PORT", address.port().to_string().into());
        std::thread::scope(|scope| {
            // Hanging up on each caller frees a client that waits for an answer.
            let callers = scope.spawn(|| listener.incoming().map_while(Result::ok).count());
            let ran = self.execute(&permit, variable);
            let mut last = [rustix::event::PollFd::new(&listener, rustix::event::PollFlags::IN)];
            let waiting = rustix::event::poll(&mut last, Some(&Default::default())) == Ok(1);
            rustix::net::shutdown(&listener, rustix::net::Shutdown::Read)?;
            Ok(RunOutput {
                marked: callers.join().is_ok_and(|callers| callers > 0) || waiting,
                ..ran?
            })
        })
    }

    fn execute(&self, permit: &Permit, (name, value): (&str, OsString)) -> io::Result<RunOutput> {
        let output = Mutex::new(Vec::new());
        let capture = |_, bytes: &[u8]| {
            let mut output = locked(&output);
            output.extend_from_slice(bytes);
            let older = output.len().saturating_sub(QUOTED);
            output.drain(..older);
        };
        let (command, variables) = (&self.probe.command, [(name.into(), Value::Set(value))]);
        let cwd = self.project.workspace().join(&command.cwd);
        let exec = Exec::new(&command.argv, &cwd, Output::Capture(&capture));
        let job = Job::new(&self.probe.name, permit, Exec { variables: &variables, ..exec });
        let step =
            self.project.context(Settings { single: true, ..Settings::default() }).execute(&job);
        let (Some(code), None) = (step.exit_code, &step.error) else {
            return Err(io::Error::other(
                step.error.unwrap_or("its sandbox failed the probes".to_owned()),
            ));
        };
        let output = locked(&output);
        let output = String::from_utf8_lossy(&output);
        let last = output
            .trim()
            .lines()
            .last()
            .map(|line| format!(", after `{line}`"))
            .unwrap_or_default();
        Ok(RunOutput { marked: false, crashed: code >= 124, ending: format!("exit {code}{last}") })
    }
}
