//! Drops the oldest records. The head is moved first, so a prune that is killed has already
//! happened and has only left files behind.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::ops::ControlFlow;

use super::head::Head;
use super::line::{self, Line};
use super::{At, Ledger, LedgerError, open_private};

impl Head {
    /// How many of `segments` hold only pruned records.
    pub(super) fn pruned(&self, segments: &[u64]) -> usize {
        if self.first == self.segment {
            segments.partition_point(|first| *first < self.first)
        } else {
            segments.partition_point(|first| *first <= self.first).saturating_sub(1)
        }
    }
}

impl Ledger {
    /// Keeps the newest `keep` receipts, and returns how many records went.
    pub fn prune(&self, keep: usize) -> Result<u64, LedgerError> {
        let (mut kept, mut oldest_kept) = (HashSet::new(), None);
        self.records_back(|sequence, receipt| {
            kept.insert(receipt.id);
            if kept.len() > keep {
                oldest_kept.get_or_insert(sequence + 1);
                return ControlFlow::Break(());
            }
            oldest_kept = Some(sequence);
            ControlFlow::Continue(())
        })?;
        let (locked, mut head) = self.lock_for_writing()?;
        let intact = self.recover(&self.open_segment(head.segment)?, &locked, &mut head)?;
        let before = head.first;
        let nothing_readable = if keep == 0 { head.next } else { before };
        head.first = oldest_kept.unwrap_or(nothing_readable).clamp(before, head.next);
        if head.first > head.segment || !intact {
            self.close_segment(&locked, &mut head)?;
        }
        locked.write(&head)?;
        self.trim_oldest(&head)?;
        self.remove_pruned(&head)?;
        Ok(head.first - before)
    }

    /// Gives what is kept of a partly pruned segment a file of its own.
    fn trim_oldest(&self, head: &Head) -> Result<(), LedgerError> {
        let segments = self.segments()?;
        let partly_pruned =
            segments.get(head.pruned(&segments)).filter(|first| **first < head.first);
        let Some(path) = partly_pruned.map(|first| self.segment_path(*first)) else {
            return Ok(());
        };
        let bytes = fs::read(&path).at(&path)?;
        let is_kept =
            |line: &[u8]| Line::parse(line).is_some_and(|line| line.sequence >= head.first);
        let start: usize =
            line::split(&bytes).take_while(|line| !is_kept(line)).map(<[u8]>::len).sum();
        let draft = self.dir.join("draft");
        let write = || {
            let mut file = open_private(&draft)?;
            file.set_len(0)?;
            file.write_all(&bytes[start..])?;
            fs::rename(&draft, self.segment_path(head.first))
        };
        write().at(&draft)
    }

    pub(super) fn remove_pruned(&self, head: &Head) -> Result<(), LedgerError> {
        let segments = self.segments()?;
        segments[..head.pruned(&segments)].iter().try_for_each(|first| {
            let path = self.segment_path(*first);
            fs::remove_file(&path).at(&path)
        })
    }
}
