//! Decides whether a call is denied something that it would have had outside the sandbox.

use std::cell::OnceCell;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access as May, Mode, OFlags, ResolveFlags};

use super::findings::Findings;
use super::noise;
use super::operands::{self, Operand};
use crate::admit::policy::AccessKind;
use crate::admit::policy::PathStatus;
use crate::admit::policy::{Access, Grants};
use crate::profiles::Mount;
use crate::profiles::MountKind;
use crate::profiles::Right;
use crate::receipt::{Denial, DenialKind, Operation};
use crate::sandbox::Layout;
use crate::sandbox::layout::PathCheck;
use crate::sandbox::seccomp::Call;
use crate::sandbox::traced::Use;
use crate::sys::notify::Notification;

pub struct Examiner {
    layout: Arc<Layout>,
    /// Only under `--trace`, which says which of them were used.
    grants: Option<Grants>,
    /// The broker's guard explains what it refuses in these.
    trees: OnceCell<Vec<PathBuf>>,
}

impl Examiner {
    pub fn new(layout: Arc<Layout>, grants: Option<Grants>) -> Self {
        Self { layout, grants, trees: OnceCell::new() }
    }

    /// `refusal` is the errno that the filter gives the call, if it refuses it.
    pub fn examine(
        &self,
        notification: &Notification,
        refusal: Option<i32>,
        findings: &mut Findings,
    ) {
        findings.count_call();
        let Some(errno) = refusal else {
            return operands::of(notification)
                .for_each(|operand| self.path(notification, operand, findings));
        };
        let call = u32::try_from(notification.call).ok().and_then(Call::numbered);
        let name =
            call.map_or_else(|| format!("number {}", notification.call), |call| call.name.into());
        let noise = noise::of_call(&name, errno);
        let reason = call.and_then(|call| call.refusal).map(str::to_owned);
        let denial = Denial::new(DenialKind::Syscall, name, reason);
        findings.deny(Denial { program: operands::program(notification), ..denial }, noise);
    }

    fn path(
        &self,
        notification: &Notification,
        Operand { path, purpose }: Operand,
        findings: &mut Findings,
    ) {
        let deed = deed(purpose);
        let checked = match purpose {
            Use::Make | Use::MakeDir | Use::Remove | Use::Replace => {
                self.layout.check_name(&path, deed)
            }
            _ => self.layout.check(&path, deed),
        };
        let path = checked.path.as_path();
        // Its links and numbers mean something else to each process.
        if path.starts_with("/proc") {
            return;
        }
        if checked.status == PathStatus::Allowed {
            return self.note_use(path, purpose, findings);
        }
        let on_host = self.layout.to_grant(path);
        if !(deed == AccessKind::Write && self.is_guarded(&checked))
            && works_on_the_host(&on_host, purpose)
            && self.is_denied(notification, &checked, purpose)
        {
            let kind = match (purpose, deed) {
                (Use::Connect, _) => DenialKind::Connect,
                (_, AccessKind::Read) => DenialKind::Read,
                (_, AccessKind::Write) => DenialKind::Write,
            };
            let denial = Denial {
                operation: Some(operation(&on_host, purpose)),
                program: operands::program(notification),
                ..Denial::new(kind, on_host.display().to_string(), None)
            };
            findings.deny(denial, noise::of_path(path, purpose, &self.layout));
        } else if checked.status == PathStatus::Private && deed == AccessKind::Write {
            findings.retract(|denied, _| denied == on_host);
        }
    }

    fn is_guarded(&self, checked: &PathCheck<'_>) -> bool {
        let trees = self.trees.get_or_init(|| self.layout.granted_trees());
        checked.status != PathStatus::Private
            && trees.iter().any(|top| checked.path.starts_with(top))
    }

    /// With no mounts, a tree that would be mounted elsewhere is open where the host has it.
    fn is_open_at_its_source(&self, path: &Path, purpose: Use) -> bool {
        let opens = |mount: &Mount| match &mount.kind {
            MountKind::Host { source, right, .. } if *source != mount.path => {
                path.starts_with(source)
                    && (*right == Right::Write || deed(purpose) == AccessKind::Read)
            }
            _ => false,
        };
        !self.layout.fresh_root && self.layout.mounts.iter().any(opens)
    }

    fn note_use(&self, path: &Path, purpose: Use, findings: &mut Findings) {
        let Some(grants) = &self.grants else { return };
        if purpose == Use::Run && path.exists() {
            // A search of `PATH` has ended well.
            findings.retract(|denied, denial| {
                let is_search = matches!(denial.operation, Some(Operation::Run | Operation::Look));
                is_search && denied.file_name() == path.file_name()
            });
        }
        let nodes = grants.sockets.iter().chain(&grants.devices);
        let node = nodes.map(|node| &node.value).find(|node| path.starts_with(node));
        let rule = grants.paths.nearest(path).filter(|rule| rule.access >= Access::Read);
        if let Some(granted) = node.or(rule.map(|rule| &rule.path)) {
            findings.used(granted);
        }
        if rule.is_some() && deed(purpose) == AccessKind::Write && works_on_the_host(path, purpose)
        {
            let in_place = purpose == Use::MakeDir || !operation(path, purpose).changes_dir();
            findings.written(if in_place { path } else { path.parent().unwrap_or(path) });
        }
    }

    fn is_denied(
        &self,
        notification: &Notification,
        checked: &PathCheck<'_>,
        purpose: Use,
    ) -> bool {
        let path = checked.path.as_path();
        let inside = |path: &Path| exists_inside(notification.thread, path);
        match (checked.status, purpose) {
            _ if self.is_open_at_its_source(path, purpose) => false,
            (PathStatus::Private, Use::Fill | Use::Make | Use::MakeDir | Use::Replace) => {
                !path.parent().is_some_and(inside)
            }
            (PathStatus::Private, _) => !inside(path),
            (_, Use::Enter) if !self.layout.fresh_root => false,
            (PathStatus::Outside, Use::Open | Use::Enter) => {
                !self.layout.fresh_root || !self.layout.leads_through(path)
            }
            (_, Use::Look | Use::MakeDir) => !inside(path),
            _ => true,
        }
    }
}

fn deed(purpose: Use) -> AccessKind {
    match purpose {
        Use::Open | Use::Look | Use::Enter | Use::Run | Use::Connect => AccessKind::Read,
        _ => AccessKind::Write,
    }
}

fn operation(path: &Path, purpose: Use) -> Operation {
    match purpose {
        Use::Open | Use::Enter => Operation::Open,
        Use::Look => Operation::Look,
        Use::Run => Operation::Run,
        Use::Connect => Operation::Connect,
        Use::Change => Operation::Change,
        Use::Fill if path.exists() => Operation::Change,
        // `mkdir -p` on its way through a directory that the host has.
        Use::MakeDir if path.exists() => Operation::Change,
        Use::Fill | Use::Make | Use::MakeDir => Operation::Create,
        Use::Remove => Operation::Remove,
        Use::Replace => Operation::Replace,
    }
}

/// What fails outside as well is no denial.
fn works_on_the_host(path: &Path, purpose: Use) -> bool {
    let may = |path: &Path, access| rustix::fs::access(path, access).is_ok();
    let exists = || path.symlink_metadata().is_ok();
    let dir_is_writable = || path.parent().is_some_and(|dir| may(dir, May::WRITE_OK));
    match purpose {
        Use::Look => exists(),
        Use::Open => may(path, May::READ_OK),
        Use::Run | Use::Enter => may(path, May::EXEC_OK),
        Use::Connect => path.metadata().is_ok_and(|found| found.file_type().is_socket()),
        Use::Change => may(path, May::WRITE_OK),
        Use::Fill | Use::MakeDir if exists() => may(path, May::WRITE_OK),
        Use::Make => !exists() && dir_is_writable(),
        Use::Remove => exists() && dir_is_writable(),
        Use::Fill | Use::MakeDir | Use::Replace => dir_is_writable(),
    }
}

fn exists_inside(thread: u32, path: &Path) -> bool {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(format!("/proc/{thread}/root"), flags, Mode::empty());
    let open = |root| rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
    root.and_then(open).is_ok()
}
