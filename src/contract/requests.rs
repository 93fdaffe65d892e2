//! The `METHOD` and `/PATH` of an entry of `network`, and the paths that it is matched against.

use std::fmt;

use percent_encoding::percent_decode;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"];
const MAX_PATTERN_SEGMENTS: usize = 64;
/// A path that is encoded more often than this is for no server that means well.
const MAX_DECODINGS: usize = 3;

/// Which requests a [`Destination`](super::Destination) grants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Requests {
    /// Anything on a host, and downloads from a registry.
    #[default]
    Usual,
    /// Anything on a registry.
    Publish,
    Only(Box<RequestRule>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestRule {
    /// `*` is any.
    method: String,
    pattern: RequestPath,
}

/// A path with no dot segment left in it, and the two ways in which servers divide one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RequestPath {
    text: String,
    /// Divided at `/`, and then decoded once.
    strict: Vec<Segment>,
    /// Decoded again and again, and then divided at `/` and `\`, without `;parameters`.
    loose: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Segment {
    Text(Vec<u8>),
    One,
    Any,
}

impl RequestPath {
    /// `None` for a path that servers could take to lead to different places.
    pub(crate) fn normalise(path: &str) -> Option<Self> {
        Self::read(path, false)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    fn read(path: &str, is_pattern: bool) -> Option<Self> {
        let (mut kept, mut parts) = (Vec::new(), path.strip_prefix('/')?.split('/').peekable());
        while let Some(part) = parts.next() {
            if part == ".." {
                kept.pop();
            }
            if part != "." && part != ".." {
                kept.push(part);
            } else if parts.peek().is_none() {
                kept.push("");
            }
        }
        let (mut strict, mut loose) = (Vec::new(), Vec::new());
        for part in &kept {
            if is_pattern && matches!(*part, "*" | "**") {
                let wildcard = if *part == "*" { Segment::One } else { Segment::Any };
                strict.push(wildcard.clone());
                loose.push(wildcard);
                continue;
            }
            strict.push(Segment::Text(percent_decode(part.as_bytes()).collect()));
            for piece in decode_fully(part)?.split(|byte| matches!(byte, b'/' | b'\\')) {
                let mut names = piece.split(|byte| matches!(byte, b';' | b'?' | b'#'));
                if matches!(names.next()?.trim_ascii(), b"." | b"..") {
                    return None;
                }
                loose.push(Segment::Text(piece.split(|byte| *byte == b';').next()?.to_vec()));
            }
        }
        Some(Self { text: format!("/{}", kept.join("/")), strict, loose })
    }
}

/// `None` for what is not plain UTF-8 text in the end: some servers read an overlong dot as a dot.
fn decode_fully(part: &str) -> Option<Vec<u8>> {
    let mut bytes = part.as_bytes().to_vec();
    for _ in 0..=MAX_DECODINGS {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        if decoded == bytes {
            let text = str::from_utf8(&bytes).ok()?;
            return (!text.contains(char::is_control) && !text.contains("%u00")).then_some(bytes);
        }
        bytes = decoded;
    }
    None
}

/// Whether `pattern` holds all that `path` does, which may be a pattern too.
fn holds(pattern: &[Segment], path: &[Segment]) -> bool {
    // For each length of `path`, whether the pattern so far holds that much of it.
    let mut held = vec![false; path.len() + 1];
    held[0] = true;
    for wanted in pattern {
        if *wanted == Segment::Any {
            (1..held.len()).for_each(|length| held[length] |= held[length - 1]);
            continue;
        }
        for (index, segment) in path.iter().enumerate().rev() {
            let fits = match (wanted, segment) {
                (Segment::One, Segment::Text(text)) => !text.is_empty(),
                _ => wanted == segment,
            };
            held[index + 1] = held[index] && fits;
        }
        held[0] = false;
    }
    held[path.len()]
}

impl RequestRule {
    pub(crate) fn new(method: &str, path: &str) -> Result<Self, &'static str> {
        if !METHODS.contains(&method) {
            return Err("begin with GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS or `*`");
        }
        if path.contains(['?', '#']) || !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("write the path alone, in ASCII, with no query; `%20` is a space");
        }
        if path.split('/').any(|part| part.contains('*') && !matches!(part, "*" | "**")) {
            return Err("`*` stands for one whole segment of the path, and `**` for any number");
        }
        match RequestPath::read(path, true).filter(|pattern| pattern.text == path) {
            Some(pattern) if pattern.strict.len() <= MAX_PATTERN_SEGMENTS => {
                Ok(Self { method: method.to_owned(), pattern })
            }
            _ => Err("write a path of at most 64 segments, with no `.` or `..` among them"),
        }
    }

    /// A request passes only if it fits however the server divides its path.
    pub(crate) fn allows(&self, method: &str, path: &RequestPath) -> bool {
        (self.method == "*" || self.method == method)
            && holds(&self.pattern.strict, &path.strict)
            && holds(&self.pattern.loose, &path.loose)
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.allows(&other.method, &other.pattern)
    }

    pub(super) fn around(&self, host: impl fmt::Display) -> String {
        format!("{} {host}{}", self.method, self.pattern.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(pattern: &str, path: &str) -> bool {
        let rule = RequestRule::new("GET", pattern).unwrap();
        RequestPath::normalise(path).is_some_and(|path| rule.allows("GET", &path))
    }

    #[test]
    fn one_star_is_one_segment_and_two_are_any() {
        for path in ["/a", "/a/", "/a/b/c", "/x/../a/b", "/./a/b", "/%61/b", "/a/@s%2Fname"] {
            assert!(passes("/a/**", path), "{path}");
        }
        for path in ["/", "/ab", "/A/b", "/a/../b", "/a/b/../../c", "//a/b", "*"] {
            assert!(!passes("/a/**", path), "{path}");
        }
        assert!(passes("/a/*/c", "/a/b/c") && passes("/**/c", "/c") && passes("/**/c", "/c/c"));
        assert!(!passes("/a/*/c", "/a//c") && !passes("/a/*/c", "/a/b/b/c"));
        assert!(passes("/p/a%2Fb/*", "/p/a%2fb/c") && !passes("/p/a%2Fb/*", "/p/a/b/c"));
    }

    #[test]
    fn encoded_dots_and_slashes_pass_no_rule() {
        let ways_up = "%2e%2e/x .%2E/x ..%2Fx ..%5cx ..\\x %252e%252e/x ..;/x ..%20/x ..%00/x \
            %c0%ae%c0%ae/x %u002e%u002e/x b%2F..%2F..%2Fx ..%3F %25252525252e";
        for way in ways_up.split(' ') {
            assert!(!passes("/a/**", &format!("/a/{way}")), "{way}");
        }
        assert!(!passes("/a/*", "/a/b%2Fc") && !passes("/a/b/**", "/a%2Fb/c"));
    }

    #[test]
    fn a_damaged_path_that_passes_stays_beneath_its_rule() {
        let samples = ["/a/b/../c/%2e/d", "/a/@s%2Fn/./x;y", "/x/../a/..%2Fb", "/a/b/c/d/../../e"];
        crate::fuzz::text(&samples, 20_000, |text| {
            let Some(path) = RequestPath::normalise(text) else { return false };
            assert_eq!(RequestPath::normalise(path.as_str()).as_ref(), Some(&path));
            let decoded = percent_decode(path.as_str().as_bytes()).decode_utf8_lossy();
            assert!(decoded.split(['/', '\\']).all(|part| part != ".."));
            assert!(!passes("/a/**", text) || decoded == "/a" || decoded.starts_with("/a/"));
            true
        });
    }
}
