//! Reads receipts back, newest first.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::head::{Head, Locked};
use super::line::Line;
use super::skim::{Skimmed, Skimmer};
use super::{At, Ledger, LedgerError, open_at_once};
use crate::receipt::Receipt;

const BLOCK: usize = 64 << 10;

type Visit<'a> = dyn FnMut(&[u8]) -> ControlFlow<()> + 'a;

/// The ledger as it was at one moment. Reading it holds up no run.
pub(super) struct Snapshot {
    pub head: Head,
    pub segments: Vec<Segment>,
}

/// Stays readable if it is pruned meanwhile.
pub(super) struct Segment {
    pub first: u64,
    pub path: PathBuf,
    file: File,
    /// How much of the file is never written again.
    length: u64,
    /// What a killed writer left beyond that, and the next one may cut off.
    tail: Vec<u8>,
}

impl Segment {
    fn open(path: PathBuf, first: u64, head: &Head) -> Result<Self, LedgerError> {
        let file = open_at_once(File::options().read(true), &path).at(&path)?;
        let size = file.metadata().at(&path)?.len();
        let length = if first == head.segment { head.length.min(size) } else { size };
        let mut tail = vec![0; (size - length) as usize];
        file.read_exact_at(&mut tail, length).at(&path)?;
        Ok(Self { first, path, file, length, tail })
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, LedgerError> {
        let mut bytes = vec![0; self.length as usize];
        self.file.read_exact_at(&mut bytes, 0).at(&self.path)?;
        bytes.extend(self.tail);
        Ok(bytes)
    }

    /// Reads no further back than `visit` goes.
    fn lines_back(self, visit: &mut Visit<'_>) -> Result<ControlFlow<()>, LedgerError> {
        let (mut begun, mut unread, mut block) = (self.tail, self.length, Vec::new());
        while unread > 0 || !begun.is_empty() {
            let more = unread.min(BLOCK.max(begun.len()) as u64) as usize;
            unread -= more as u64;
            block.resize(more, 0);
            self.file.read_exact_at(&mut block, unread).at(&self.path)?;
            block.append(&mut begun);
            let mut end = block.len();
            let starts = memchr::memrchr_iter(b'\n', &block[..end - 1]).map(|newline| newline + 1);
            for start in starts.chain((unread == 0).then_some(0)) {
                if visit(&block[start..end]).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                end = start;
            }
            begun.extend(&block[..end]);
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Snapshot {
    fn lines_back(self, visit: &mut Visit<'_>) -> Result<(), LedgerError> {
        for segment in self.segments.into_iter().rev() {
            if segment.lines_back(visit)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The record in a line, with its number, if it is intact and was not pruned.
fn record(bytes: &[u8], first: u64) -> Option<(u64, Receipt)> {
    let line = Line::parse(bytes).filter(|line| line.sequence >= first)?;
    Some((line.sequence, serde_json::from_str(line.receipt.get()).ok()?))
}

impl Ledger {
    pub(super) fn snapshot(&self) -> Result<Option<Snapshot>, LedgerError> {
        let Some((_locked, head)) = Locked::shared(self)? else { return Ok(None) };
        let all = self.segments()?;
        let open = |&first: &u64| Segment::open(self.segment_path(first), first, &head);
        let segments = all[head.pruned(&all)..].iter().map(open).collect::<Result<_, _>>()?;
        Ok(Some(Snapshot { head, segments }))
    }

    /// Shows `visit` every intact record with its number, from the newest back.
    pub(super) fn records_back(
        &self,
        mut visit: impl FnMut(u64, Receipt) -> ControlFlow<()>,
    ) -> Result<(), LedgerError> {
        let Some(snapshot) = self.snapshot()? else { return Ok(()) };
        let first = snapshot.head.first;
        snapshot.lines_back(&mut |bytes| match record(bytes, first) {
            Some((sequence, receipt)) => visit(sequence, receipt),
            None => ControlFlow::Continue(()),
        })
    }

    /// The ended runs of one workspace among the newest `window` of all, newest first. Of untraced
    /// runs that differ only in their times it gives `repeats`, and the rest cost no parsing.
    pub fn recent(
        &self,
        workspace: &Path,
        window: usize,
        repeats: usize,
    ) -> Result<Vec<Receipt>, LedgerError> {
        let Some(snapshot) = self.snapshot()? else { return Ok(Vec::new()) };
        let (first, skimmer) = (snapshot.head.first, Skimmer::new(workspace));
        let (mut receipts, mut ended, mut seen) = (Vec::new(), 0, BTreeMap::new());
        snapshot.lines_back(&mut |bytes| {
            let skimmed = skimmer.skim(bytes);
            ended += usize::from(!matches!(skimmed, Skimmed::Unended));
            if let Skimmed::Ours(likeness) = skimmed {
                let times = seen.entry(likeness).or_insert(0);
                if *times < repeats
                    && let Some((_, receipt)) = record(bytes, first)
                {
                    *times += usize::from(receipt.steps.iter().all(|step| step.trace.is_none()));
                    receipts.push(receipt);
                }
            }
            if ended < window { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(receipts)
    }

    /// Shows `visit` the last that is known of each run, from the newest back.
    pub fn newest_first(
        &self,
        mut visit: impl FnMut(Receipt) -> ControlFlow<()>,
    ) -> Result<(), LedgerError> {
        let mut ended = HashSet::new();
        self.records_back(|_, receipt| {
            if receipt.has_ended() {
                ended.insert(receipt.id.clone());
            } else if ended.remove(&receipt.id) {
                return ControlFlow::Continue(());
            }
            visit(receipt.settled())
        })
    }
}
