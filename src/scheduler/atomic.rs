//! Has a file action's result appear whole or not at all. A part would pass for the whole next time.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Scheduler;
use crate::admit::policy::AccessKind;
use crate::contract::Command;
use crate::contract::plan::NodeId;

/// Has the script `$3` make `$2`, and renames that to `$1` unless they are one.
const CREATE: &str = r#"path=$1 draft=$2 script=$3; shift 3
[ -e "$path" ] && exit
{ [ ! -e "$draft" ] || rm -f -- "$draft"; } && sh -c "$script" "$0" "$draft" "$@" &&
  { [ "$draft" = "$path" ] || mv -- "$draft" "$path"; } && exit
status=$?; [ ! -e "$draft" ] || rm -rf -- "$draft"; exit $status"#;

/// Writes its input to `$1`, for its owner alone.
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && umask 077 && cat >"$1""#;

/// Gives `$1` its input, by way of `$2`. Where they are one, it puts the old text back on a failure.
const REPLACE: &str = r#"new=$(cat && echo .) && old=$(cat -- "$1" && echo .) && umask 077 || exit
if [ "$1" = "$2" ]; then
  printf %s "${new%.}" >"$1" && exit
  printf %s "${old%.}" >"$1"
else
  cp -p -- "$1" "$2" && printf %s "${new%.}" >"$2" && mv -- "$2" "$1" && exit
  rm -f -- "$2"
fi
exit 1"#;

impl Scheduler<'_> {
    /// The words for an action's script, if what it makes is absent.
    pub(super) fn creating(&self, id: NodeId, command: &Command) -> Option<Vec<OsString>> {
        let made = command.made_by_script()?;
        let path = self.plan.workspace.join(&command.cwd).join(made.path);
        if path.symlink_metadata().is_ok() {
            return None;
        }
        // A checkout and a virtual environment hold their own paths.
        let draft = if made.is_file { self.draft(id, &path) } else { path.clone() };
        let mut argv = script(CREATE, &[path.as_ref(), draft.as_ref(), made.script]);
        argv.extend_from_slice(made.values);
        Some(argv)
    }

    /// The words that write their input to `path`. A file that is there stays, unless `replaces`.
    pub(super) fn writing(&self, id: NodeId, path: &Path, replaces: bool) -> Vec<OsString> {
        let path = self.plan.workspace.join(path);
        let exists = path.symlink_metadata().is_ok();
        let draft = if exists && !replaces { path.clone() } else { self.draft(id, &path) };
        if replaces && path.exists() {
            script(REPLACE, &[path.as_ref(), draft.as_ref()])
        } else {
            script(CREATE, &[path.as_ref(), draft.as_ref(), WRITE.as_ref()])
        }
    }

    /// It is `path` itself when that is a link, or the task may make nothing beside it.
    fn draft(&self, id: NodeId, path: &Path) -> PathBuf {
        let (permit, draft) = (&self.permits[id], Command::draft_of(path));
        let may_write = |path: &Path| permit.paths.allows(path, AccessKind::Write);
        // A secret's draft has a secret's name, so that no later task reads one that a kill left.
        let is_usable = if permit.makes.contains(&draft) {
            !draft.exists() && may_write(&path.with_file_name("file"))
        } else {
            may_write(&draft)
        };
        if is_usable && !path.is_symlink() { draft } else { path.to_owned() }
    }
}

fn script(text: &str, values: &[&std::ffi::OsStr]) -> Vec<OsString> {
    let start = ["sh", "-c", text, "file-action"].map(OsString::from);
    start.into_iter().chain(values.iter().map(OsString::from)).collect()
}
