//! Writes what init reported into a step.

use std::io;
use std::path::Path;

use super::job::Exec;
use crate::egress::Report;
use crate::receipt::{Limit, Step};
use crate::sandbox::channel::End;
use crate::sandbox::seccomp::FOREIGN_ABI;

pub const CANNOT_CONFINE: u8 = 125;
const LIMIT_HIT: u8 = 124;

pub fn record_network(report: Report, step: &mut Step) {
    step.denials.extend(report.denials);
    step.notes.extend(report.notes);
    step.warnings.extend(report.warnings);
    step.connections = report.connections;
}

pub fn record_end(end: End, exec: &Exec<'_>, confined: bool, step: &mut Step) {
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
    };
    if i32::from(code) == 128 + libc::SIGSYS && confined {
        step.notes.push(FOREIGN_ABI.to_owned());
    }
    step.exit_code = Some(code);
}
