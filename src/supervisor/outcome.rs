//! Writes what init reported into a step.

use std::io;
use std::path::{Path, PathBuf};

use super::error::SetupError;
use super::job::Exec;
use crate::receipt::{Limit, Reverted, Step};
use crate::sandbox::channel::{End, Event};
use crate::sandbox::seccomp::FOREIGN_ABI;

pub const CANNOT_CONFINE: u8 = 125;
const LIMIT_HIT: u8 = 124;
/// A task can make the same path again for as long as it runs.
const MAX_REVERTED: usize = 100;

pub fn record_end(
    end: End,
    exec: &Exec<'_>,
    confined: bool,
    step_paths: &[PathBuf],
    step: &mut Step,
) -> Result<(), SetupError> {
    let code = match end {
        End::Exited(code) => code,
        End::Killed(number) => 128 + number as u8,
        End::TimedOut => {
            step.limit_hit = Some(Limit::Timeout);
            LIMIT_HIT
        }
        End::NotRun { dir, errno } => {
            let error = io::Error::from_raw_os_error(errno);
            let (verb, what) =
                if dir { ("enter", exec.cwd) } else { ("run", Path::new(&exec.argv[0])) };
            step.notes.push(format!("cannot {verb} {}: {error}", what.display()));
            if !dir && errno == libc::ENOENT { 127 } else { 126 }
        }
        End::Unguarded(failure) => {
            step.exit_code = Some(CANNOT_CONFINE);
            return Err(SetupError::Unguarded(Box::new(SetupError::of_init(failure, step_paths))));
        }
    };
    if i32::from(code) == 128 + libc::SIGSYS && confined {
        step.notes.push(FOREIGN_ABI.to_owned());
    }
    step.exit_code = Some(code);
    Ok(())
}

pub fn record_guard(event: &Event, step_paths: &[PathBuf], workspace: &Path, step: &mut Step) {
    let subject = |index: u32, depth: u8| {
        let path = step_paths.get(index as usize)?.ancestors().nth(depth.into())?;
        Some(path.strip_prefix(workspace).unwrap_or(path).display().to_string())
    };
    match *event {
        Event::Reverted { step: index, depth, suffix } if step.reverted.len() < MAX_REVERTED => {
            let suffix = suffix.map(|number| format!("-{number}")).unwrap_or_default();
            let reverted =
                |path| Reverted { set_aside_as: format!("{path}.set-aside{suffix}"), path };
            step.reverted.extend(subject(index, depth).map(reverted));
        }
        Event::Restored { step: index } => {
            let note = |path| {
                format!(
                    "{path} was made or replaced while the task ran, and was restricted from then on"
                )
            };
            let note = subject(index, 0).map(note).filter(|note| !step.notes.contains(note));
            step.notes.extend(note);
        }
        _ => {}
    }
}
