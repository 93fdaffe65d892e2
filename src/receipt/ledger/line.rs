//! One record as stored: a JSON object on one line, ending in the hash of all that comes before it.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::digest::sha256;

pub const VERSION: u32 = 1;

/// The length of `,"hash":"…"}` and the newline.
pub const SEAL: usize = 9 + 64 + 3;

/// The line that holds `receipt`, and its hash.
pub fn seal(sequence: u64, previous: &str, receipt: &[u8]) -> (Vec<u8>, String) {
    let opening = format!(
        r#"{{"version":{VERSION},"sequence":{sequence},"previous":"{previous}","receipt":"#
    );
    let mut line = Vec::with_capacity(opening.len() + receipt.len() + SEAL);
    line.extend_from_slice(opening.as_bytes());
    line.extend_from_slice(receipt);
    let hash = sha256(&line);
    line.extend_from_slice(closing(&hash).as_bytes());
    (line, hash)
}

fn closing(hash: &str) -> String {
    format!(",\"hash\":\"{hash}\"}}\n")
}

#[derive(Deserialize)]
pub struct Line<'a> {
    pub sequence: u64,
    pub previous: &'a str,
    #[serde(borrow)]
    pub receipt: &'a RawValue,
    pub hash: &'a str,
}

impl<'a> Line<'a> {
    /// `None` unless `bytes` is one whole line that matches its own hash.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (sealed, seal) = bytes.split_at_checked(bytes.len().checked_sub(SEAL)?)?;
        let is_intact = seal == closing(&sha256(sealed)).as_bytes();
        if is_intact { serde_json::from_slice(bytes).ok() } else { None }
    }

    pub fn follows(&self, sequence: u64, previous: &str) -> bool {
        self.sequence == sequence && self.previous == previous
    }
}

/// Each line with its newline. A torn last one has none.
pub fn split(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}
