//! Takes one process from a built sandbox to its end. It confines itself, reports its probes, and
//! waits. Only a [`Probed`] one can be told to start its program.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::Finished;
use super::brokered::Brokered;
use super::build::{Sandbox, c_string};
use super::causes::Scene;
use super::error::SetupError;
use super::event_loop::EventLoop;
use super::job::{Exec, Input, Value};
use super::limits::Limiter;
use super::pumps::Pumps;
use super::session::{Commands, Live};
use super::streams::Streams;
use super::trace::{Examiner, Tracer};
use crate::admit::policy::Grants;
use crate::guarantee::Guarantee;
use crate::host::Env;
use crate::receipt::Step;
use crate::sandbox::channel::{Event, Request};
use crate::sandbox::helper::Pending;
use crate::sandbox::layers::Layers;
use crate::sandbox::probe::{self, Fixtures, Inode, ProbeOp};
use crate::sandbox::spec::{BorrowedCStr, Encoded, ExecSpec, List};
use crate::sandbox::{Backend, seccomp};
use crate::sys::cpu::Cores;
use crate::verdict::{Graded, Verdict};

pub const HOST_PROC: &str = "this host masks a part of /proc, so the task sees the host's own: host \
                         command lines are visible, and its numbers are not the task's";

/// A process that has confined itself and tried the probes, and waits.
pub struct Confined<'a> {
    sandbox: Sandbox<'a>,
    exec: Exec<'a>,
    streams: Streams<'a>,
    /// `None` for an unconfined task, which has no probes.
    verdict: Option<Verdict>,
    /// The master side of its terminal.
    master: Option<OwnedFd>,
    root: Option<OwnedFd>,
    tracer: Option<Tracer>,
    broker: Option<Brokered>,
    fixtures: Option<Fixtures>,
    /// For a spawner: the directory of the probes' files, and the variables of its commands.
    for_commands: Option<(OwnedFd, Env)>,
}

/// One whose probes passed, or that the operator lets run with no sandbox.
pub struct Probed<'a>(Confined<'a>);

impl<'a> Sandbox<'a> {
    /// `ops` are for [`Confined::try_probes`].
    pub fn spawn(
        mut self,
        exec: Exec<'a>,
        ops: &[ProbeOp],
        done: &mut Finished,
    ) -> Result<Confined<'a>, SetupError> {
        let (ahead, last_rules) = (self.host_fixtures.take(), self.last_rules.take());
        let (run, init, step) = (self.run, &*self.handle.init, &mut done.step);
        let requests = run.live.as_ref().and_then(|live| live.spawners_end());
        let input = requests.as_ref().map_or(exec.input, |socket| Input::Socket(socket.as_fd()));
        let mut streams = Streams::arrange(input, exec.output, init.identity)?;
        let fixtures =
            (init.claimed != Layers::NONE).then(|| ahead.map_or_else(Fixtures::new, Pending::take));
        let fixtures = fixtures.transpose().map_err(SetupError::Fixtures)?;
        let mut variables = environment(self.variables(), &exec);
        set_typed(&mut variables, &run.variables, self.grants)?;
        variables.extend(run.live.as_ref().map(|live| (Live::VARIABLE.into(), (&live.id).into())));
        let setgid_workspace =
            self.layout.is_some() && init.identity.keeps_setgid(&run.workspace)?;
        let traced = run.trace && !exec.argv.is_empty() && self.layout.is_some();

        let ((argv, envp), mut probe_ops) = (encode(exec.argv, &variables)?, Encoded::default());
        ops.iter().for_each(|op| probe_ops.push(op));
        let (cwd, host_file) =
            (c_string(exec.cwd.into())?, c_string(Fixtures::host_file(&run.host))?);
        let workspace = c_string(run.workspace.clone())?;
        let real_workspace = match fixtures {
            Some(_) => {
                Fixtures::on_disk(&run.host, &run.workspace).map_err(SetupError::Fixtures)?
            }
            None => Inode::default(),
        };
        let limits = self.grants.limits;
        // In a session it holds for each command.
        let timeout = limits.timeout.filter(|_| !run.lasts());
        let spec = ExecSpec {
            shown_root: init.identity.user.inside == 0,
            setgid_workspace,
            lasts: run.lasts(),
            timeout_ms: timeout.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
            limited: limits.bounds_resources(),
            traced,
            workspace: (BorrowedCStr(&workspace), real_workspace),
            stdio: streams.stdio,
            terminal: streams.terminal.is_some(),
            host_targets: fixtures.as_ref().map(|it| it.outside).unwrap_or_default(),
            host_file: BorrowedCStr(&host_file),
            probe_ops: List::of(&probe_ops),
            cwd: BorrowedCStr(&cwd),
            argv: List::of(&argv),
            envp: List::of(&envp),
        };
        let passed = streams.passed.iter().chain(fixtures.as_ref().map(|it| &it.supervisor));
        last_rules.map_or(Ok(()), Pending::take)?;
        self.send(Request::Spawn, &spec, &Vec::from_iter(passed.map(OwnedFd::as_fd)))?;
        streams.passed.clear();
        run.prepare_next(init);

        step.notes.extend(self.layout.iter().flat_map(|layout| layout.notes.clone()));
        step.warnings.extend(self.layout.iter().flat_map(|layout| layout.warnings.clone()));
        if setgid_workspace {
            step.notes
                .push("the workspace is a setgid folder, so the task may set that bit".into());
        }
        step.notes.extend(init.claimed.caveats().map(str::to_owned));
        step.variables = variables.keys().map(|name| name.to_string_lossy().into_owned()).collect();
        step.guarantees = Guarantee::ALL.map(|it| (it, init.claimed.mechanism(it).into())).into();
        if self.grants.observes_network && init.claimed.gives(Guarantee::Network) {
            step.guarantees.insert(Guarantee::Network, "observed".into());
        }
        step.grants = crate::report::grants(self.grants, &run.workspace);

        let (verdict, master, root, tracer) = (None, None, None, None);
        let mut confined = Confined {
            sandbox: self,
            exec,
            streams,
            verdict,
            master,
            root,
            tracer,
            broker: None,
            fixtures,
            for_commands: None,
        };
        confined.await_probes(&spec, variables, done)?;
        Ok(confined)
    }
}

impl<'a> Confined<'a> {
    fn await_probes(
        &mut self,
        spec: &ExecSpec<'_>,
        variables: Env,
        done: &mut Finished,
    ) -> Result<(), SetupError> {
        let (mut tmp, argv) = (self.sandbox.shared_tmp.take(), self.exec.argv);
        let has_listener = seccomp::has_listener(self.sandbox.handle.init.layers, spec.traced);
        // An error must wait for the listener, since the task would hang on one that is never taken.
        let mut broker = has_listener.then(|| self.start_broker(spec, &variables));
        let pinned = Cores::of_caller().pin_here();
        self.sandbox.helper = None;
        // The roots are made, written and searched while the task confines itself and tries the probes.
        self.sandbox.prepare_roots();
        let (mut lent, mut of_secrets) = (None, None);
        let mut probe_outside = |sandbox: &Sandbox<'_>, lent, step: &mut Step| {
            if let Some(fixtures) = &mut self.fixtures {
                fixtures.try_twins(&sandbox.run.host, spec, sandbox.handle.init.claimed);
            }
            sandbox.write_roots(lent).map(|()| sandbox.probe_secrets(&variables, argv, step))
        };
        let (results, mut passed) = loop {
            let first_cause = |error| broker.take().and_then(Result::err).unwrap_or(error);
            let (event, mut passed) = self.sandbox.next_event().map_err(first_cause)?;
            match (event, &mut tmp) {
                (Event::Tmp, Some(tmp)) => **tmp = Some(passed.take_one()?),
                (Event::Lent, _) => lent = Some(passed.take_one()?),
                (Event::Terminal, _) => self.master = Some(passed.take_one()?),
                (Event::HostProc, _) => done.step.notes.push(HOST_PROC.to_owned()),
                (Event::Listener(core), _) => {
                    let broker = self.broker.insert(broker.take().ok_or(SetupError::Vanished)??);
                    broker.pin(core);
                    // It wakes when the program starts, and would take the core from it.
                    core.into_iter().for_each(|core| self.sandbox.handle.init.keep_off(core));
                    broker.listen(passed.take_one()?, passed.take_one()?);
                    of_secrets = Some(probe_outside(&self.sandbox, lent.take(), &mut done.step));
                }
                (Event::Probed(results), _) => break (results, passed),
                _ => return Err(SetupError::Vanished),
            }
        };
        drop(pinned);
        let of_secrets =
            of_secrets.unwrap_or_else(|| probe_outside(&self.sandbox, lent, &mut done.step))?;
        if let Some(fixtures) = &self.fixtures {
            let claimed = self.sandbox.handle.init.claimed;
            let dir = passed.take_one()?;
            let mut cases = probe::grade(&results, claimed, fixtures, dir.as_fd());
            self.for_commands = spec.lasts.then_some((dir, variables));
            cases.extend(of_secrets);
            self.verdict = Some(done.step.probes.insert(Graded::from(cases)).verdict);
        }
        self.root = passed.take_one().ok();
        Ok(())
    }

    /// A task has one listener, which serves the broker and the tracer.
    fn start_broker(
        &mut self,
        spec: &ExecSpec<'_>,
        variables: &Env,
    ) -> Result<Brokered, SetupError> {
        let sandbox = &mut self.sandbox;
        let mut layout = sandbox.layout.clone().ok_or(SetupError::Vanished)?;
        let (mut own, mut grants) = (None, None);
        if spec.traced {
            std::sync::Arc::make_mut(&mut layout).variables = variables.clone();
            own = Some(seccomp::of_task(spec.setgid_workspace));
            grants = Some(sandbox.grants.clone());
        }
        let (tracer, observer) = Tracer::new(own, Examiner::new(layout, grants));
        self.tracer = Some(tracer);
        Brokered::start(sandbox, observer)
    }

    /// `None` unless every probe passed.
    pub fn probed(self) -> Option<Probed<'a>> {
        let passed = self.verdict.map_or(self.sandbox.grants.unconfined, |it| it == Verdict::Pass);
        passed.then_some(Probed(self))
    }

    /// Has a proof's own probes tried. They need no verdict, since no program starts.
    pub fn try_probes(self, done: &mut Finished) -> Result<(), SetupError> {
        self.run(Request::TryProbes, done)
    }

    /// Takes what a spawner's commands will need.
    fn commands(&mut self, step: &Step) -> Option<Commands> {
        let (dir, variables) = self.for_commands.take()?;
        let broker = self.broker.as_ref().map(Brokered::visitor).zip(self.tracer.clone());
        Some(Commands::new(&self.sandbox, self.fixtures.take()?, dir, variables, broker, step))
    }

    fn run(mut self, request: Request, done: &mut Finished) -> Result<(), SetupError> {
        let commands = self.commands(&done.step);
        let Self { sandbox, exec, streams, master, root, tracer, broker, fixtures, .. } = self;
        let Sandbox {
            run, grants, handle, steps, gateway, shadows, post_run, layout, backend, ..
        } = sandbox;
        let scene = layout.as_deref().map(|layout| Scene::new(layout, root.as_ref()));
        let step = &mut done.step;
        let private = backend.as_ref().map_or(Ok(None), Backend::private_files)?;
        let limiter = Limiter::start(grants.limits, &handle, root, private, step)
            .map_err(SetupError::Limits)?;
        if let Some(tracer) = &tracer {
            tracer.begin(step);
        }
        let pumps = Pumps::new(streams, master)?;
        let mut events = EventLoop { run, exec, handle, pumps, gateway, shadows };
        let probes_are_over = matches!(request, Request::Start);
        let released = events.release(request).map_err(SetupError::Interrupted);
        drop(fixtures);
        if probes_are_over && let Some(Backend::Landlock(private)) = &backend {
            private.remove_fixtures();
        }
        // Only now, or the program's `execve` could wait for a broker that is queued behind this thread.
        broker.iter().for_each(|broker| broker.pin(None));
        let attach = |live: &Live| live.attach(&events.handle, events.gateway.as_mut(), commands);
        let attached = released.and_then(|()| run.live.as_deref().map_or(Ok(()), attach));
        let outcome = attached.and_then(|()| events.run(&steps.step_paths, done));
        let step = &mut done.step;
        let limited = limiter.map_or(Ok(()), |limiter| limiter.finish(step));
        let brokered = broker.map_or(Ok(()), |broker| broker.finish(step));
        // A spawner's findings are its commands'.
        if let Some(tracer) = tracer.filter(|_| !run.lasts()) {
            tracer.finish(step);
        }
        if !exec.argv.is_empty() {
            if let Some(scene) = scene {
                scene.explain(&run.host, grants, &exec, step);
            }
            post_run.finish(step.exit_code == Some(0));
        }
        limited.and(brokered).and(outcome)
    }
}

impl Probed<'_> {
    /// Starts the program, and returns when none of its processes is left.
    pub fn start(self, done: &mut Finished) -> Result<(), SetupError> {
        let request = if self.0.sandbox.run.lasts() { Request::Serve } else { Request::Start };
        self.0.run(request, done)
    }
}

/// The arguments and the environment, as `execve` takes them.
pub(super) fn encode(
    words: &[OsString],
    variables: &Env,
) -> Result<(Encoded, Encoded), SetupError> {
    let (mut argv, mut envp) = <(Encoded, Encoded)>::default();
    for word in words {
        argv.push(&BorrowedCStr(&CString::new(word.as_bytes())?));
    }
    for (name, value) in variables {
        let entry = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?;
        envp.push(&BorrowedCStr(&entry));
    }
    Ok((argv, envp))
}

/// The operator's policy beats the operator's flag.
pub(super) fn set_typed(
    variables: &mut Env,
    typed: &[(OsString, OsString)],
    grants: &Grants,
) -> Result<(), SetupError> {
    for (name, value) in typed {
        if let Some(denied) = grants.denied_env.iter().find(|denied| name == denied.as_str()) {
            return Err(SetupError::DeniedVariable(denied.clone()));
        }
        variables.insert(name.clone(), value.clone());
    }
    Ok(())
}

pub(super) fn environment(mut variables: Env, exec: &Exec<'_>) -> Env {
    let join = |parts: [&OsString; 2]| {
        let parts = parts.iter().filter(|part| !part.is_empty()).map(|part| part.as_bytes());
        OsString::from_vec(Vec::from_iter(parts).join(&b':'))
    };
    variables.insert("PWD".into(), exec.cwd.components().collect::<std::path::PathBuf>().into());
    for (name, value) in exec.variables {
        let current = variables.entry(name.clone()).or_default();
        *current = match value {
            Value::Set(value) => value.clone(),
            Value::Prepend(front) => join([front, current]),
            Value::Append(back) => join([current, back]),
        };
    }
    variables
}
