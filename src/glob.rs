//! The one wildcard matcher: git's own, so that a pattern means what it does in `.gitignore`.

use gix_glob::wildmatch::Mode;

/// Whether `name` matches one of `patterns`. `*` stands for any text, slashes included.
pub fn matches_any(patterns: &[impl AsRef<str>], name: &[u8]) -> bool {
    patterns.iter().map(|pattern| pattern.as_ref().as_bytes()).any(|pattern| {
        // Most differ at once, and a start asks this thousands of times.
        let may_match = match pattern.first() {
            Some(first) if first.is_ascii_alphanumeric() => name.first() == Some(first),
            _ => true,
        };
        may_match && gix_glob::wildmatch(pattern.into(), name.into(), Mode::empty())
    })
}

/// Whether `name` matches `pattern`.
pub fn matches(pattern: impl AsRef<[u8]>, name: impl AsRef<[u8]>) -> bool {
    gix_glob::wildmatch(pattern.as_ref().into(), name.as_ref().into(), Mode::empty())
}

/// As [`matches`], with no regard to the case of ASCII letters.
pub fn matches_any_case(pattern: &[u8], name: &[u8]) -> bool {
    gix_glob::wildmatch(pattern.into(), name.into(), Mode::IGNORE_CASE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        let holds = |name: &str| matches_any(&["a*a", "*.jar", "exact"], name.as_bytes());
        assert!(["aa", "a*a", "abba", ".jar", "x.jar", "exact"].into_iter().all(holds));
        assert!(!["", "a", "x.jars", "exac", "exactly"].into_iter().any(holds));
    }
}
