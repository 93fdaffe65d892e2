//! One question about a path or a host, put to the rules that the sandbox and its relay enforce.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::admit::policy::AccessKind;
use crate::admit::policy::PathStatus;
use crate::admit::policy::{Granted, Grants, Origin};
use crate::contract::{Destination, Target};
use crate::egress::rules::{Refusal, Request, Rules};
use crate::host::Host;
use crate::profiles::MountKind;
use crate::project::Project;
use crate::sandbox::Layout;
use crate::sandbox::layout::PathCheck;
use crate::supervisor::ByCommit;
use crate::tools::audit::reach::shown;

pub enum Question {
    /// The path is absolute.
    Path(AccessKind, PathBuf),
    Connect(Destination),
}

#[derive(Clone, Debug, Serialize)]
pub struct Reply {
    /// `None` when only a run can tell.
    pub allowed: Option<bool>,
    pub why: String,
    /// The deciding line or built-in profile.
    pub origin: Option<String>,
}

impl Reply {
    fn new(allowed: bool, why: impl Into<String>, by: Option<&Origin>) -> Self {
        Self { allowed: Some(allowed), why: why.into(), origin: by.map(Origin::to_string) }
    }

    pub fn unconfined() -> Self {
        Self::new(true, "it runs with no sandbox", None)
    }

    pub fn unbuilt(error: &crate::profiles::Error) -> Self {
        Self::new(false, format!("it cannot start: {error}"), None)
    }

    /// Yes outweighs perhaps, and perhaps no.
    pub fn weight(&self) -> u8 {
        self.allowed.map_or(1, |allowed| 2 * u8::from(allowed))
    }
}

impl Question {
    /// `path` is as the caller typed it. `..` is left for the sandbox's own links to decide.
    pub fn about_path(operation: AccessKind, path: PathBuf, host: &Host) -> Self {
        Self::Path(
            operation,
            path.strip_prefix("~")
                .map_or_else(|_| host.cwd.join(&path), |rest| host.home.join(rest)),
        )
    }

    pub(super) fn words(&self, project: &Project) -> String {
        match self {
            Self::Path(operation, path) => {
                let verb = if *operation == AccessKind::Read { "read" } else { "write" };
                format!("{verb} {}", shown(path, project.workspace(), &project.host().home))
            }
            Self::Connect(to) => format!("connect to {}", request(to).destination()),
        }
    }

    pub(super) fn reply(&self, layout: &Layout, grants: &Grants, host: &Host) -> Reply {
        match self {
            Self::Path(operation, path) => of_path(layout, path, *operation, host),
            Self::Connect(to) => of_host(&request(to), grants),
        }
    }
}

fn request(to: &Destination) -> Request {
    Request { target: to.target.clone(), port: to.port.unwrap_or(443) }
}

fn of_path(layout: &Layout, asked: &Path, operation: AccessKind, host: &Host) -> Reply {
    let PathCheck { path, status, by } = layout.check(asked, operation);
    let show = |path| match shown(path, &layout.workspace, &host.home) {
        dot if dot == "." => "the workspace".to_owned(),
        other => format!("`{other}`"),
    };
    let decision = layout.rules.decide(&path, operation);
    let named = decision.builtin.zip(path.ancestors().nth(decision.levels_up));
    let (rule, reason) = match named.filter(|_| decision.status == status && !decision.is_allowed())
    {
        Some((name, at)) => (show(at), format!(": {}", name.reason)),
        None => (by.map(|(path, _)| show(path)).unwrap_or_default(), String::new()),
    };
    let mount = layout.covering(&path).map(|index| &layout.mounts[index]);
    let moved = mount
        .is_some_and(|it| matches!(&it.kind, MountKind::Host { source, .. } if *source != it.path));
    let (allowed, why) = match (status, operation) {
        (PathStatus::Protected | PathStatus::ReadOnly, AccessKind::Write)
            if ByCommit::at(layout, &path) == ByCommit::Content =>
        {
            return Reply::new(true, "`git: commit` lets git change it", None);
        }
        (PathStatus::Allowed, AccessKind::Write) if moved => {
            (false, format!("{rule} is the sandbox's own, and not the host's"))
        }
        (PathStatus::Allowed, AccessKind::Read) => (true, format!("{rule} is readable")),
        (PathStatus::Allowed, AccessKind::Write) => (true, format!("{rule} is writable")),
        (PathStatus::Private, _) => {
            (false, format!("the task has its own {rule}, in place of the host's"))
        }
        (PathStatus::Outside, _) => (false, "no grant covers it".to_owned()),
        (PathStatus::Hidden, _) => (false, format!("{rule} is hidden{reason}")),
        (PathStatus::Protected, _) => (false, format!("{rule} is protected{reason}")),
        (PathStatus::ReadOnly, _) => (false, format!("{rule} is read-only")),
    };
    let led =
        if path == asked { String::new() } else { format!("it leads to {}, and ", show(&path)) };
    let by = if status == PathStatus::Outside { None } else { by };
    Reply::new(allowed, format!("{led}{why}"), by.map(|(_, origin)| origin))
}

fn of_host(request: &Request, grants: &Grants) -> Reply {
    let (rules, wanted) = (Rules::new(grants, &[]), request.destination());
    let find = |list: &'_ [Granted<Destination>], test: &dyn Fn(&Destination) -> bool| {
        list.iter().find(|entry| test(&entry.value)).cloned()
    };
    let judged = rules.request(request).and_then(|()| match request.target {
        Target::Address(address) => rules.address(request, address, false),
        _ => Ok(()),
    });
    let entry = match &judged {
        Ok(()) => find(&grants.network, &|entry| entry.covers(&wanted))
            .or_else(|| find(&grants.network, &|entry| entry.host().covers(&wanted))),
        Err(Refusal::Denied(denial)) => find(&grants.denied_network, &|entry| entry == denial),
        Err(Refusal::Unlisted) => {
            find(&grants.network, &|entry| matches!(entry.target, Target::Registry(_)))
        }
        Err(Refusal::Inward(_)) => None,
    };
    let by = entry.as_ref().map(|entry| &entry.origin);
    match (judged, &entry) {
        (Ok(()), Some(entry)) => Reply::new(true, format!("`{}` is granted", entry.value), by),
        (Err(Refusal::Unlisted), Some(entry)) => {
            let why = format!(
                "only if it is a host of `{}`, which a run finds by asking the client",
                entry.value
            );
            Reply { allowed: None, ..Reply::new(false, why, by) }
        }
        (Err(Refusal::Unlisted) | Ok(()), _) => Reply::new(false, "no grant covers it", None),
        (Err(refusal), _) => Reply::new(false, refusal.to_string(), by),
    }
}
