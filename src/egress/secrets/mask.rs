//! Puts placeholders in place of secrets, in bytes that arrive in pieces. Lengths never change.

use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use memchr::memmem::Finder;

/// Two texts of one length.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub real: Vec<u8>,
    pub shown: Vec<u8>,
}

impl Pair {
    pub fn new(real: &[u8], shown: &[u8]) -> Self {
        assert_eq!(real.len(), shown.len());
        Self { real: real.to_vec(), shown: shown.to_vec() }
    }
}

/// The longest comes first, since it may hold a shorter one.
pub struct Patterns(Vec<(Finder<'static>, Vec<u8>)>);

impl Patterns {
    pub fn new(mut pairs: Vec<Pair>) -> Self {
        pairs.sort_by(|one, other| {
            other.real.len().cmp(&one.real.len()).then(one.real.cmp(&other.real))
        });
        pairs.dedup_by(|one, other| one.real == other.real);
        Self(
            pairs
                .into_iter()
                .map(|pair| (Finder::new(&pair.real).into_owned(), pair.shown))
                .collect(),
        )
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|(finder, _)| finder.find(bytes).is_some())
    }

    /// For a text that is whole.
    pub fn hide(&self, bytes: &[u8]) -> Vec<u8> {
        let mut hidden = bytes.to_vec();
        self.replace(&mut hidden, bytes.len());
        hidden
    }

    /// Replaces each match that begins before `limit`, and returns where the last of them ends.
    fn replace(&self, bytes: &mut [u8], limit: usize) -> usize {
        let mut last = 0;
        for (finder, shown) in &self.0 {
            let mut end = 0;
            while let Some(start) =
                finder.find(&bytes[end..]).map(|found| end + found).filter(|start| *start < limit)
            {
                end = start + shown.len();
                bytes[start..end].copy_from_slice(shown);
            }
            last = last.max(end);
        }
        last
    }

    /// How far a secret can reach to either side of one of its bytes.
    pub fn reach(&self) -> usize {
        self.0.first().map_or(0, |(_, shown)| shown.len() - 1)
    }

    /// Where the bytes begin that must wait for the next ones.
    fn waiting(&self, bytes: &[u8], more: More) -> usize {
        match more {
            More::Soon => {
                let from = bytes.len().saturating_sub(self.reach());
                let control = bytes[from..].iter().rposition(u8::is_ascii_control);
                from + control.map_or(0, |at| at + 1)
            }
            More::Later => self.unfinished(bytes),
            More::Never => bytes.len(),
        }
    }

    /// Where a match begins that later bytes could complete, or else the end.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let starts = self.0.iter().filter_map(|(finder, _)| {
            let real = finder.needle();
            let from = bytes.len().saturating_sub(real.len() - 1);
            let mut starts = memchr::memchr_iter(real[0], &bytes[from..]).map(|found| from + found);
            starts.find(|start| real.starts_with(&bytes[*start..]))
        });
        starts.min().unwrap_or(bytes.len())
    }
}

/// When the next piece comes, which decides how much of this one waits for it.
#[derive(Clone, Copy)]
pub enum More {
    /// The end of the line waits, whatever it is. If only the start of a secret did, a task that has
    /// its guesses echoed could tell from each cut whether the next byte was right.
    Soon,
    /// The server has paused, perhaps for an answer. Only the start of a secret waits.
    Later,
    /// This piece ends a message.
    Never,
}

/// Holds back the bytes that a secret could begin in.
pub struct Mask {
    pub patterns: Rc<Patterns>,
    held: Bytes,
    pub has_matched: bool,
}

impl Mask {
    pub fn new(patterns: Rc<Patterns>) -> Self {
        Self { patterns, held: Bytes::new(), has_matched: false }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// The bytes that may now be passed on.
    pub fn feed(&mut self, piece: Bytes, more: More) -> Bytes {
        let mut bytes =
            if self.is_holding() { [&self.held[..], &piece].concat().into() } else { piece };
        let unfinished = |bytes: &[u8]| self.patterns.waiting(bytes, more);
        let mut free = unfinished(&bytes);
        if self.patterns.is_in(&bytes) {
            let (mut changed, mut from) = (BytesMut::from(bytes), 0);
            loop {
                let end = from + self.patterns.replace(&mut changed[from..], free - from);
                if end <= free {
                    break;
                }
                (from, free) = (end, end + unfinished(&changed[end..]));
            }
            (bytes, self.has_matched) = (changed.freeze(), true);
        }
        self.held = Bytes::copy_from_slice(&bytes[free..]);
        bytes.slice(..free)
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;
    use crate::egress::secrets::Secret;

    #[test]
    fn however_a_stream_is_cut_the_secret_is_replaced_and_nothing_else() {
        let secret = Secret::of("T@a.test", "abcab/+\"abcabc");
        let patterns = Rc::new(Patterns::new(secret.pairs()));
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..crate::fuzz::rounds(3000) {
            let (mut sent, mut wanted) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(..6) {
                let pair = random.choice(secret.pairs()).unwrap();
                let part = &pair.real[..random.usize(..pair.real.len() - 3)];
                sent.extend([part, b" ", &pair.real].concat());
                wanted.extend([part, b" ", &patterns.hide(&pair.real)].concat());
            }
            let (mut mask, mut got, mut rest) =
                (Mask::new(patterns.clone()), Vec::new(), Bytes::from(sent));
            while !rest.is_empty() {
                let more = if random.bool() { More::Soon } else { More::Later };
                got.extend(mask.feed(rest.split_to(random.usize(..=rest.len().min(30))), more));
            }
            got.extend(mask.feed(Bytes::new(), More::Never));
            assert!(got == wanted && !patterns.is_in(&got), "{}", got.escape_ascii());
        }
    }

    #[test]
    fn a_secret_is_found_inside_longer_base64_and_a_line_is_not_held() {
        let secret = Secret::of("T@a.test", "Zq81mXw0Lp47");
        for user in ["", "a", "ab", "abc"] {
            assert!(secret.finder()(STANDARD.encode(format!("{user}:Zq81mXw0Lp47!")).as_bytes()));
        }
        let mut mask = Mask::new(Rc::new(Patterns::new(secret.pairs())));
        assert_eq!(mask.feed("data: Zq8\n".into(), More::Soon), "data: Zq8\n");
    }
}
