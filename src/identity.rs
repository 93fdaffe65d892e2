//! Who a task runs as.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::host::Host;

/// What root is shown as. Programs that see uid 0 try to chown, and fail. The group is `users` on
/// every common system.
const STAND_IN: (u32, u32) = (1000, 100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id {
    /// On the host: the owner of the files that the task makes.
    pub outside: u32,
    /// What the task is shown.
    pub inside: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: Id,
    pub group: Id,
    /// Root runs the task as the other user who owns the workspace.
    pub switched: bool,
}

impl Identity {
    /// Whether its filter must allow the setgid bit, which chmod, cp and tar hand back to the
    /// kernel where a directory passes it on.
    pub fn keeps_setgid(self, workspace: &Path) -> std::io::Result<bool> {
        Ok(self.group.outside != 0 && workspace.metadata()?.mode() & libc::S_ISGID != 0)
    }

    /// For a task with no user namespace.
    pub fn of_caller(host: &Host) -> Self {
        let id = |outside| Id { outside, inside: outside };
        Self { user: id(host.uid), group: id(host.gid), switched: false }
    }

    /// Only a user namespace can show root another id.
    pub fn choose(host: &Host, workspace: &Path, mapped: bool) -> std::io::Result<Self> {
        Self::in_dir((host.uid, host.gid), workspace, mapped)
    }

    pub fn in_dir(caller: (u32, u32), dir: &Path, mapped: bool) -> std::io::Result<Self> {
        let found = dir.metadata()?;
        let switched = caller.0 == 0 && found.uid() != 0;
        let (uid, gid) = if switched { (found.uid(), found.gid()) } else { caller };
        let id = |outside, stand_in| Id {
            outside,
            inside: if outside == 0 && mapped { stand_in } else { outside },
        };
        Ok(Self { user: id(uid, STAND_IN.0), group: id(gid, STAND_IN.1), switched })
    }
}
