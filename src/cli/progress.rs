//! The lines that say how far a run of several tasks has come.

use std::io::Write;

use crate::report::{Text, duration};
use crate::scheduler::Progress;

pub fn show(progress: Progress<'_>, jobs: usize) {
    if let Some(text) = line(progress, jobs) {
        let _ = std::io::stderr().write_all(text.as_str().as_bytes());
    }
}

/// With one job, the next line says that the last task is over.
pub fn line(progress: Progress<'_>, jobs: usize) -> Option<Text> {
    let line = match progress {
        Progress::Started { task, number, of } => format!("[{number}/{of}] {task}"),
        Progress::Ready(task) => format!("`{task}` is ready"),
        Progress::Finished { .. } if jobs == 1 => return None,
        Progress::Finished { task, exit_code: 0, took } => {
            format!("`{task}` is done after {}", duration(took.as_secs_f64() * 1000.0))
        }
        Progress::Finished { task, exit_code, .. } => {
            format!("`{task}` failed with exit {exit_code}")
        }
    };
    Some(Text::of(format_args!("pinfold: {line}")))
}
