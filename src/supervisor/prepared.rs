//! Everything that is decided about one job before its sandbox is told anything.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fs::{CWD, Mode, OFlags};

use super::error::SetupError;
use super::job::{Job, Value};
use super::launch::Launch;
use super::private_dirs::PrivateDirs;
use super::streams::Streams;
use crate::disk::open_without_links;
use crate::host::Env;
use crate::profiles::context::PostRun;
use crate::sandbox::compile::{Steps, Tmp, compile};
use crate::sandbox::in_place::{self, Writable};
use crate::sandbox::layers::Layer;
use crate::sandbox::probe::{Fixtures, PLANTED_VARIABLE};
use crate::sandbox::programme::{BorrowedCStr, Encoded, List, Programme};
use crate::sandbox::rules::LandlockRuleset;
use crate::sandbox::view::{self, Identity, Item, Layout, Right, View, ViewOptions, etc};
use crate::sandbox::{Init, furnished_with};

pub struct Prepared {
    pub identity: Identity,
    pub steps: Steps,
    pub variables: Env,
    pub notes: Vec<String>,
    pub afterwards: Option<PostRun>,
    /// For the broker, when the task runs in place.
    pub writable: Writable,
    /// `None` for an unconfined task.
    pub layout: Option<Layout>,
    private_dirs: Option<PrivateDirs>,
    pub setgid_workspace: bool,
}

impl Prepared {
    pub fn draw(launch: &Launch<'_>, tmp: Tmp) -> Result<Self, SetupError> {
        let Launch { session, job, init } = *launch;
        let layers = init.layers;
        let host = &session.host;
        let mut prepared = Self {
            identity: init.identity,
            steps: Steps::default(),
            variables: Env::new(),
            notes: Vec::new(),
            afterwards: None,
            writable: Writable::default(),
            layout: None,
            private_dirs: None,
            setgid_workspace: false,
        };
        if !job.grants.unconfined {
            prepared.confine(launch, tmp)?;
        }
        if !layers.has(Layer::Variables) {
            let denied = |name: &OsString| {
                job.grants.denied_env.iter().any(|denied| name == denied.as_str())
            };
            let planted = |name: &OsString| job.grants.unconfined && name == PLANTED_VARIABLE;
            prepared.variables = host.variables.clone();
            prepared.variables.retain(|name, _| !denied(name) && !planted(name));
        }
        prepared
            .variables
            .insert("PWD".into(), job.cwd.components().collect::<std::path::PathBuf>().into());
        for (name, value) in job.variables {
            combine(prepared.variables.entry(name.clone()).or_default(), value);
        }
        Ok(prepared)
    }

    fn confine(&mut self, launch: &Launch<'_>, tmp: Tmp) -> Result<(), SetupError> {
        let Launch { session, job: &Job { grants, .. }, init } = *launch;
        let Init { layers, claimed, identity, .. } = **init;
        if !layers.has(Layer::Namespaces) {
            self.private_dirs = Some(
                PrivateDirs::take(session, grants, identity).map_err(SetupError::PrivateDirs)?,
            );
        }
        let ground = ViewOptions {
            no_user_namespace: !layers.has(Layer::User),
            no_landlock: claimed.abi() == 0,
            in_place: self.private_dirs.as_ref().map(PrivateDirs::private),
            idle: launch.job.argv.is_empty(),
        };
        let more = |view: &mut View| {
            session.door.iter().try_for_each(|door| door.furnish(view, grants))?;
            self.private_dirs
                .iter()
                .try_for_each(|private_dirs| private_dirs.grant_fixtures(view, layers))
        };
        let (mut layout, afterwards) =
            furnished_with(&session.host, &session.workspace, grants, ground, more)?;
        match self.private_dirs {
            Some(_) => {
                self.writable = in_place::realise(&layout, &init.rules, layers.has(Layer::Carving))?
            }
            None => self.steps = compile(&layout, tmp)?,
        }
        self.afterwards = Some(afterwards);
        (self.variables, self.notes) =
            (std::mem::take(&mut layout.variables), std::mem::take(&mut layout.notes));
        self.setgid_workspace = self.identity.keeps_setgid(&session.workspace)?;
        if self.setgid_workspace {
            self.notes
                .push("the workspace is a setgid folder, so the task may set that bit".to_owned());
        }
        self.layout = Some(layout);
        Ok(())
    }

    /// The rules that need no mount of init's, and so need not cost it any time.
    pub fn add_remaining_rules(&self, rules: &LandlockRuleset) -> Result<(), view::Error> {
        let items = self
            .layout
            .iter()
            .filter(|_| self.private_dirs.is_none())
            .flat_map(|layout| &layout.items);
        let allow = |file: OwnedFd| rules.allow_reading(file.as_fd());
        for placed in items {
            let added = match &placed.item {
                Item::Readable => {
                    open_without_links(CWD, &placed.path, OFlags::PATH).and_then(allow)
                }
                Item::Host { right: Right::List, source, .. } if source.as_os_str() == etc::DIR => {
                    open_without_links(CWD, source, OFlags::PATH).and_then(|dir| {
                        let open = |entry| {
                            rustix::fs::openat(
                                &dir,
                                entry,
                                OFlags::PATH | OFlags::CLOEXEC,
                                Mode::empty(),
                            )
                        };
                        etc::entries().into_iter().flat_map(open).try_for_each(allow)
                    })
                }
                _ => Ok(()),
            };
            added.map_err(|errno| view::Error::Io {
                path: placed.path.clone(),
                source: errno.into(),
            })?;
        }
        Ok(())
    }

    /// Lends `send` the programme for this job.
    pub fn programme<T>(
        &self,
        launch: &Launch<'_>,
        streams: &Streams<'_>,
        send: impl FnOnce(&Programme<'_>) -> T,
    ) -> Result<T, SetupError> {
        let Launch { session, job, .. } = *launch;
        let text = |path: std::path::PathBuf| CString::new(path.into_os_string().into_vec());
        let fixtures = self
            .private_dirs
            .as_ref()
            .map(|private_dirs| text(private_dirs.fixtures()))
            .transpose()?;
        let (mut argv, mut envp) = (Encoded::default(), Encoded::default());
        for argument in job.argv {
            argv.push(&BorrowedCStr(&CString::new(argument.as_bytes())?));
        }
        for (name, value) in &self.variables {
            envp.push(&BorrowedCStr(&CString::new(
                [name.as_bytes(), b"=", value.as_bytes()].concat(),
            )?));
        }
        let mut trials = Encoded::default();
        job.trials.iter().for_each(|trial| trials.push(trial));
        let cwd = CString::new(job.cwd.as_os_str().as_bytes())?;
        let host_file = text(Fixtures::host_file(&session.host))?;
        Ok(send(&Programme {
            shown_root: self.identity.user.inside == 0,
            fixtures: fixtures.as_ref().map(BorrowedCStr::from),
            setgid_workspace: self.setgid_workspace,
            timeout_ms: job
                .grants
                .limits
                .timeout
                .map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
            limited: job.grants.limits.bounds_resources(),
            traced: launch.is_traced(),
            stdio: streams.stdio,
            terminal: streams.terminal.is_some(),
            ops: List::of(&self.steps.ops),
            host_file: BorrowedCStr(&host_file),
            trials: List::of(&trials),
            cwd: BorrowedCStr(&cwd),
            argv: List::of(&argv),
            envp: List::of(&envp),
        }))
    }
}

fn combine(current: &mut OsString, value: &Value) {
    let joined = |parts: [&OsString; 2]| {
        let parts: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|part| part.as_bytes()).collect();
        OsString::from_vec(parts.join(&b':'))
    };
    *current = match value {
        Value::Set(value) => value.clone(),
        Value::Prepend(front) => joined([front, current]),
        Value::Append(back) => joined([current, back]),
    };
}
