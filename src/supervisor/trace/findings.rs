//! What tracing has seen of one task, in bounded space.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::noise::Noise;
use crate::receipt::{Denial, Operation, Step};

/// Of denials, of incidental ones, and of written paths.
const MAX_ENTRIES: usize = 256;
/// A failure is put down to an incidental denial only within this many calls of the end, which
/// leaves room for a runtime to print a backtrace.
const LAST_CALLS: u64 = 200;
const MAX_SUSPECTS: usize = 3;

struct Seen {
    denial: Denial,
    noise: Noise,
    /// The number of the last call that met it.
    call: u64,
}

#[derive(Default)]
pub struct Findings {
    calls: u64,
    seen: Vec<Seen>,
    overflowed: bool,
    used: BTreeSet<PathBuf>,
    /// None lies beneath another.
    written: BTreeSet<PathBuf>,
}

impl Findings {
    pub fn count_call(&mut self) {
        self.calls += 1;
    }

    /// Keeps the first denials, and the last incidental ones.
    pub fn deny(&mut self, denial: Denial, noise: Noise) {
        let new = Seen { denial, noise, call: self.calls };
        let same = |old: &&mut Seen| {
            (old.denial.kind, &old.denial.target) == (new.denial.kind, &new.denial.target)
        };
        if let Some(old) = self.seen.iter_mut().find(same) {
            old.call = new.call;
            if new.noise < old.noise || old.denial.operation == Some(Operation::Look) {
                *old = new;
            }
            return;
        }
        let alike = |old: &Seen| (old.noise == Noise::None) == (noise == Noise::None);
        if self.seen.iter().filter(|old| alike(old)).count() == MAX_ENTRIES {
            if noise == Noise::None {
                self.overflowed = true;
                return;
            }
            self.seen.iter().position(alike).map(|oldest| self.seen.remove(oldest));
        }
        self.seen.push(new);
    }

    /// Forgets the denials of paths that the task has since made for itself or found elsewhere.
    pub fn retract(&mut self, is_settled: impl Fn(&Path, &Denial) -> bool) {
        self.seen.retain(|Seen { denial, .. }| !is_settled(Path::new(&denial.target), denial));
    }

    pub fn used(&mut self, granted: &Path) {
        if !self.used.contains(granted) {
            self.used.insert(granted.to_owned());
        }
    }

    /// When there are too many, the deepest give way to their directories.
    pub fn written(&mut self, path: &Path) {
        if path.ancestors().any(|above| self.written.contains(above)) {
            return;
        }
        self.written.retain(|beneath| !beneath.starts_with(path));
        self.written.insert(path.to_owned());
        if self.written.len() > MAX_ENTRIES {
            let deepest = self.written.iter().max_by_key(|path| path.components().count());
            let dir = deepest.and_then(|path| path.parent()).map(Path::to_owned);
            if let Some(dir) = dir {
                self.written(&dir);
            }
        }
    }

    pub fn record(mut self, step: &mut Step) {
        let failed = step.exit_code != Some(0) && step.limit_hit.is_none();
        let explained = self.seen.iter().any(|seen| seen.noise == Noise::None);
        if failed
            && step.trace.is_some()
            && !explained
            && step.denials.iter().all(|denial| denial.incidental)
        {
            self.suspect_the_last();
        }
        if self.overflowed {
            step.notes
                .push(format!("only the first {MAX_ENTRIES} file and call denials are listed"));
        }
        self.seen.sort_by_key(|seen| seen.noise != Noise::None);
        let marked = |seen: Seen| Denial { incidental: seen.noise != Noise::None, ..seen.denial };
        step.denials.extend(self.seen.into_iter().map(marked));
        let text = |paths: BTreeSet<PathBuf>| {
            paths.iter().map(|path| path.display().to_string()).collect()
        };
        if let Some(trace) = &mut step.trace {
            (trace.paths, trace.written) = (text(self.used), text(self.written));
        }
    }

    fn suspect_the_last(&mut self) {
        let is_late =
            |seen: &&mut Seen| seen.noise == Noise::Doubtful && self.calls - seen.call < LAST_CALLS;
        let mut late: Vec<_> = self.seen.iter_mut().filter(is_late).collect();
        late.sort_by_key(|seen| seen.call);
        let program = late.last().map(|last| last.denial.program.clone());
        let of_program = |seen: &&mut Seen| Some(&seen.denial.program) == program.as_ref();
        for seen in late.into_iter().rev().take_while(of_program).take(MAX_SUSPECTS) {
            seen.noise = Noise::None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::receipt::DenialKind;

    #[test]
    fn any_number_of_paths_takes_bounded_space_and_stays_covered() {
        let (mut findings, mut step) = (Findings::default(), Step::default());
        let paths = || (0..2000).map(|n| PathBuf::from(format!("/w/{}/{n}", n % 3)));
        for (path, noise) in paths().zip([Noise::None, Noise::Doubtful].into_iter().cycle()) {
            findings.written(&path);
            findings.deny(Denial::new(DenialKind::Read, path.display().to_string(), None), noise);
        }
        step.trace.get_or_insert_default();
        findings.record(&mut step);
        let written = step.trace.unwrap().written;
        assert!(written.len() <= MAX_ENTRIES && !written.contains(&"/w".to_owned()));
        assert!(paths().all(|path| written.iter().any(|top| path.starts_with(top))));
        assert_eq!(step.denials.len(), 2 * MAX_ENTRIES);
        assert_eq!(step.denials[0].target, "/w/0/0");
        assert_eq!(step.denials[2 * MAX_ENTRIES - 1].target, "/w/1/1999");
        assert_eq!(step.notes.len(), 1);
    }
}
