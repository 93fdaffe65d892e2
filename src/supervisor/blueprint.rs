//! Everything that is decided about one job before its sandbox is told anything.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fs::{CWD, Mode, OFlags};

use super::job::{Job, Value};
use super::launch::Launch;
use super::premises::Premises;
use super::streams::Streams;
use super::trouble::Trouble;
use crate::host::Variables;
use crate::sandbox::compile::{Steps, Tmp, compile};
use crate::sandbox::disk::open_without_links;
use crate::sandbox::in_place::{self, Writable};
use crate::sandbox::layers::Layer;
use crate::sandbox::probe::{Fixtures, PLANTED_VARIABLE};
use crate::sandbox::programme::{Encoded, List, Programme, Text};
use crate::sandbox::rules::Rules;
use crate::sandbox::view::{self, Ground, Identity, Item, Layout, Right, View, etc};
use crate::sandbox::{Afterwards, Init, furnished_with};

pub struct Blueprint {
    pub identity: Identity,
    pub steps: Steps,
    pub variables: Variables,
    pub notes: Vec<String>,
    pub afterwards: Option<Afterwards>,
    /// For the broker, when the task runs in place.
    pub writable: Writable,
    /// `None` for an unconfined task.
    pub layout: Option<Layout>,
    premises: Option<Premises>,
    pub setgid_workspace: bool,
}

impl Blueprint {
    pub fn draw(launch: &Launch<'_>, tmp: Tmp) -> Result<Self, Trouble> {
        let Launch { session, job, init } = *launch;
        let layers = init.layers;
        let host = &session.host;
        let mut blueprint = Self {
            identity: init.identity,
            steps: Steps::default(),
            variables: Variables::new(),
            notes: Vec::new(),
            afterwards: None,
            writable: Writable::default(),
            layout: None,
            premises: None,
            setgid_workspace: false,
        };
        if !job.grants.unconfined {
            blueprint.confine(launch, tmp)?;
        }
        if !layers.has(Layer::Variables) {
            let denied = |name: &OsString| {
                job.grants.denied_env.iter().any(|denied| name == denied.as_str())
            };
            let planted = |name: &OsString| job.grants.unconfined && name == PLANTED_VARIABLE;
            blueprint.variables = host.variables.clone();
            blueprint.variables.retain(|name, _| !denied(name) && !planted(name));
        }
        blueprint
            .variables
            .insert("PWD".into(), job.cwd.components().collect::<std::path::PathBuf>().into());
        for (name, value) in job.variables {
            combine(blueprint.variables.entry(name.clone()).or_default(), value);
        }
        Ok(blueprint)
    }

    fn confine(&mut self, launch: &Launch<'_>, tmp: Tmp) -> Result<(), Trouble> {
        let Launch { session, job: &Job { grants, .. }, init } = *launch;
        let Init { layers, claimed, identity, .. } = **init;
        if !layers.has(Layer::Namespaces) {
            self.premises =
                Some(Premises::take(session, grants, identity).map_err(Trouble::Premises)?);
        }
        let ground = Ground {
            no_user_namespace: !layers.has(Layer::User),
            no_landlock: claimed.abi() == 0,
            in_place: self.premises.as_ref().map(Premises::private),
            idle: launch.job.argv.is_empty(),
        };
        let more = |view: &mut View| {
            session.door.iter().try_for_each(|door| door.furnish(view, grants))?;
            self.premises.iter().try_for_each(|premises| premises.grant_fixtures(view, layers))
        };
        let (mut layout, afterwards) =
            furnished_with(&session.host, &session.workspace, grants, ground, more)?;
        match self.premises {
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
    pub fn add_remaining_rules(&self, rules: &Rules) -> Result<(), view::Error> {
        let items =
            self.layout.iter().filter(|_| self.premises.is_none()).flat_map(|layout| &layout.items);
        let allow = |file: OwnedFd| rules.allow_reading(file.as_fd());
        for placed in items {
            let added = match &placed.item {
                Item::Readable => {
                    open_without_links(CWD, &placed.path, OFlags::PATH).and_then(allow)
                }
                Item::Host { right: Right::List, source, .. }
                    if source.as_os_str() == etc::FOLDER =>
                {
                    open_without_links(CWD, source, OFlags::PATH).and_then(|folder| {
                        let open = |entry| {
                            rustix::fs::openat(
                                &folder,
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
    ) -> Result<T, Trouble> {
        let Launch { session, job, .. } = *launch;
        let text = |path: std::path::PathBuf| CString::new(path.into_os_string().into_vec());
        let fixtures =
            self.premises.as_ref().map(|premises| text(premises.fixtures())).transpose()?;
        let (mut argv, mut envp) = (Encoded::default(), Encoded::default());
        for argument in job.argv {
            argv.push(&Text(&CString::new(argument.as_bytes())?));
        }
        for (name, value) in &self.variables {
            envp.push(&Text(&CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?));
        }
        let mut trials = Encoded::default();
        job.trials.iter().for_each(|trial| trials.push(trial));
        let cwd = CString::new(job.cwd.as_os_str().as_bytes())?;
        let host_file = text(Fixtures::host_file(&session.host))?;
        Ok(send(&Programme {
            shown_root: self.identity.user.inside == 0,
            fixtures: fixtures.as_ref().map(Text::from),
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
            host_file: Text(&host_file),
            trials: List::of(&trials),
            cwd: Text(&cwd),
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
