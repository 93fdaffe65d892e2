//! A request for part of a file that may hold a secret. A part of the secret could not be found, so
//! the server is asked for a margin on each side, which is cut off once the reply is masked.

use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderValue, RANGE,
};
use hyper::{HeaderMap, StatusCode};

/// What the task asked for.
#[derive(Clone, Copy)]
pub struct Asked {
    part: Part,
    margin: u64,
}

#[derive(Clone, Copy)]
enum Part {
    Between(u64, u64),
    Last(u64),
}

/// The bytes of a reply that the task gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub skip: u64,
    pub length: u64,
}

impl Window {
    pub const ALL: Self = Self { skip: 0, length: u64::MAX };

    pub fn cut(&mut self, bytes: bytes::Bytes) -> bytes::Bytes {
        let start = self.skip.min(bytes.len() as u64);
        let end = start.saturating_add(self.length).min(bytes.len() as u64);
        (self.skip, self.length) = (self.skip - start, self.length - (end - start));
        bytes.slice(start as usize..end as usize)
    }
}

/// Whether a partial reply is cut at bytes, and not at rows or pages.
pub fn is_in_bytes(headers: &HeaderMap) -> bool {
    let has = |name, start| super::exchange::lists(headers, name).any(|it| it.starts_with(start));
    has(CONTENT_RANGE, "bytes") || has(CONTENT_TYPE, "multipart/byteranges")
}

impl Asked {
    /// Any other range of bytes is left out, and so answered with the whole, as HTTP allows. Other
    /// units count rows or pages.
    pub fn widen(headers: &mut HeaderMap, margin: u64) -> Option<Self> {
        let text = Vec::from_iter(super::exchange::lists(headers, RANGE)).join(",");
        if !text.contains("bytes") {
            return None;
        }
        headers.remove(RANGE);
        let (part, wider) = match text.strip_prefix("bytes=")?.split_once('-')? {
            ("", count) => {
                let count: u64 = count.parse().ok()?;
                (Part::Last(count), format!("-{}", count.checked_add(margin)?))
            }
            (first, last) => {
                let first: u64 = first.parse().ok()?;
                let (last, end) = match last {
                    "" => (u64::MAX, String::new()),
                    _ => {
                        let last = last.parse().ok().filter(|last| *last >= first)?;
                        (last, margin.checked_add(last)?.to_string())
                    }
                };
                (Part::Between(first, last), format!("{}-{end}", first.saturating_sub(margin)))
            }
        };
        headers.insert(RANGE, HeaderValue::try_from(format!("bytes={wider}")).ok()?);
        Some(Self { part, margin })
    }

    /// Makes the head of a partial reply describe what was asked for. `None` if it is no answer to that.
    pub fn narrow(self, status: &mut StatusCode, headers: &mut HeaderMap) -> Option<Window> {
        let stated = headers.get(CONTENT_RANGE)?.to_str().ok()?.to_owned();
        let (span, total) = stated.strip_prefix("bytes ")?.split_once('/')?;
        let (start, end) = span.split_once('-')?;
        let (start, end): (u64, u64) = (start.parse().ok()?, end.parse().ok()?);
        let after = end.checked_add(1)?;
        // A server may send less than it was asked for.
        let is_to_the_end = total.parse() == Ok(after);
        let limit = if is_to_the_end { after } else { after.checked_sub(self.margin)? };
        let (first, after) = match self.part {
            Part::Between(first, last) => (first, last.saturating_add(1).min(limit)),
            Part::Last(count) => (total.parse::<u64>().ok()?.saturating_sub(count), limit),
        };
        let is_empty = first >= after;
        if start > first.saturating_sub(self.margin)
            || is_empty && !is_to_the_end
            || headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
        {
            return None;
        }
        let span = if is_empty { "*".to_owned() } else { format!("{first}-{}", after - 1) };
        let window = Window { skip: first - start, length: after.saturating_sub(first) };
        if is_empty {
            *status = StatusCode::RANGE_NOT_SATISFIABLE;
        }
        headers.insert(CONTENT_RANGE, format!("bytes {span}/{total}").try_into().ok()?);
        headers.insert(CONTENT_LENGTH, window.length.into());
        Some(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_within_the_margin_of_a_cut_is_passed_on() {
        let window = |asked: &str, answered: &str| {
            let mut headers = HeaderMap::from_iter([(RANGE, asked.parse().unwrap())]);
            let asked = Asked::widen(&mut headers, 10)?;
            headers.insert(CONTENT_RANGE, answered.parse().unwrap());
            let window = asked.narrow(&mut { StatusCode::PARTIAL_CONTENT }, &mut headers)?;
            Some((window.skip, window.length))
        };
        assert_eq!(window("bytes=20-29", "bytes 10-39/100"), Some((10, 10)));
        assert_eq!(window("bytes=20-", "bytes 10-49/100"), Some((10, 20)));
        assert_eq!(window("bytes=-200", "bytes 0-99/100"), Some((0, 100)));
        assert_eq!(window("bytes=20-29", "bytes 20-39/100"), None);
        assert_eq!(window("bytes=20-29", "bytes 10-29/*"), None);
        assert_eq!(window("bytes=1-2,5-6", "bytes 0-99/100"), None);
    }
}
