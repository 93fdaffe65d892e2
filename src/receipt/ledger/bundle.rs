//! A stretch of the chain, or the records that a filter picks, as one JSON document which can be
//! verified anywhere. Picked records do not follow one another, so they are chained anew.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::line::{self, Line};
use super::{Damage, Ledger, LedgerError, Verified};
use crate::digest::sha256;
use crate::receipt::{Filter, Receipt};

/// The formats of a stretch and of a selection.
const STRETCH: u32 = 1;
const SELECTION: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("the ledger is damaged, so no bundle of it would verify: {0}")]
    Damaged(Damage),
    #[error("there are no receipts to export")]
    Empty,
    #[error("cannot read {file} as a bundle: {why}\n`pinfold receipts export` writes one.")]
    Unreadable { file: PathBuf, why: String },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    bundle: u32,
    /// The number of the first record.
    first: u64,
    count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    /// The hash of the last. Of a selection, one over the filter and each record's hash.
    pub head: String,
    /// The ledger's lines. As strings they keep their bytes when a tool reformats the document.
    records: Vec<String>,
}

impl Ledger {
    /// The newest records, `most` at most. With a filter, the last that is known of each run it admits.
    pub fn export(&self, most: usize, filter: Option<Filter>) -> Result<Bundle, BundleError> {
        if let Some(damage) = self.verify()?.damage {
            return Err(BundleError::Damaged(damage));
        }
        let snapshot = self.snapshot()?.ok_or(BundleError::Empty)?;
        let (mut records, mut hashes, mut first) = (VecDeque::new(), VecDeque::new(), 0);
        let mut seen = HashSet::new();
        let mut is_picked = |line: &Line| {
            let Some(filter) = &filter else { return true };
            serde_json::from_str::<Receipt>(line.receipt.get())
                .is_ok_and(|receipt| seen.insert(receipt.id.clone()) && filter.admits(&receipt))
        };
        let kept = snapshot.head.first..snapshot.head.next;
        for segment in snapshot.segments.into_iter().rev() {
            if records.len() == most {
                break;
            }
            let bytes = segment.into_bytes()?;
            let lines =
                line::split(&bytes).rev().filter_map(|bytes| Some((Line::parse(bytes)?, bytes)));
            let lines = lines.filter(|(line, _)| kept.contains(&line.sequence) && is_picked(line));
            for (line, bytes) in lines.take(most - records.len()) {
                first = line.sequence;
                hashes.push_front(line.hash.to_owned());
                records.push_front(String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned());
            }
        }
        let (newest, count) = (hashes.back().ok_or(BundleError::Empty)?, records.len() as u64);
        let (bundle, head) = match &filter {
            None => (STRETCH, newest.clone()),
            Some(filter) => {
                (SELECTION, hashes.iter().fold(seed(filter), |at, hash| link(&at, hash)))
            }
        };
        Ok(Bundle { bundle, first, count, filter, head, records: records.into() })
    }
}

/// Where the chain of a selection starts.
fn seed(Filter { workspace, task, since, until }: &Filter) -> String {
    sha256(serde_json::json!([workspace, task, since, until]).to_string().as_bytes())
}

fn link(so_far: &str, hash: &str) -> String {
    sha256([so_far, hash].concat().as_bytes())
}

impl Bundle {
    pub fn read(file: &Path) -> Result<Self, BundleError> {
        let unreadable = |why: String| BundleError::Unreadable { file: file.to_owned(), why };
        let bytes = std::fs::read(file).map_err(|error| unreadable(error.to_string()))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        match serde_json::from_str::<Self>(&text).map_err(|error| unreadable(error.to_string()))? {
            Self { bundle, ref filter, .. }
                if bundle != if filter.is_some() { SELECTION } else { STRETCH } =>
            {
                Err(unreadable(format!("it has format {bundle}, which this Pinfold does not know")))
            }
            this => Ok(this),
        }
    }

    /// Walks its chain. Damage names a record's place in the bundle as the line.
    pub fn verify(&self, file: &Path) -> Verified {
        let mut found = Verified { pruned: self.first.saturating_sub(1), ..Verified::default() };
        found.damage = self.walk(file, &mut found).err();
        found
    }

    fn walk(&self, file: &Path, found: &mut Verified) -> Result<(), Damage> {
        for (index, record) in self.records.iter().enumerate() {
            let (bytes, file, line) = (format!("{record}\n"), file.to_owned(), index + 1);
            let Some(parsed) = Line::parse(bytes.as_bytes()) else {
                return Err(Damage::Edited { file, line });
            };
            let previous = found.head.as_deref().unwrap_or(parsed.previous);
            found.head = Some(match &self.filter {
                Some(filter) if index == 0 => link(&seed(filter), parsed.hash),
                Some(_) => link(previous, parsed.hash),
                None if parsed.follows(self.first.saturating_add(found.records), previous) => {
                    parsed.hash.to_owned()
                }
                None => return Err(Damage::Broken { file, line }),
            });
            found.records += 1;
        }
        match self.count.checked_sub(found.records) {
            Some(0) if found.head.as_ref() == Some(&self.head) => Ok(()),
            Some(missing @ 1..) => Err(Damage::Truncated { missing }),
            _ => Err(Damage::Head),
        }
    }
}
