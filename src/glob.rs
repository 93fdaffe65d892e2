//! The one wildcard matcher: git's own, so that a pattern means what it does in `.gitignore`.

use gix_glob::wildmatch::Mode;

fn wildmatch(pattern: &[u8], name: &[u8], mode: Mode) -> bool {
    // Most differ at one end, and a start or a brokered call asks this many times.
    let differ = |ours: Option<&u8>, theirs: Option<&u8>| {
        ours.is_some_and(|ours| {
            (ours.is_ascii_alphanumeric() || *ours == b'.')
                && !theirs.is_some_and(|theirs| ours.eq_ignore_ascii_case(theirs))
        })
    };
    !differ(pattern.first(), name.first())
        && !differ(pattern.last(), name.last())
        && gix_glob::wildmatch(pattern.into(), name.into(), mode)
}

/// Whether `name` matches one of `patterns`. `*` stands for any text, slashes included.
pub fn matches_any(patterns: &[impl AsRef<str>], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref(), name))
}

/// Whether `name` matches `pattern`.
pub fn matches(pattern: impl AsRef<[u8]>, name: impl AsRef<[u8]>) -> bool {
    wildmatch(pattern.as_ref(), name.as_ref(), Mode::empty())
}

/// As [`matches`], with no regard to the case of ASCII letters.
pub fn matches_any_case(pattern: &[u8], name: &[u8]) -> bool {
    wildmatch(pattern, name, Mode::IGNORE_CASE)
}

/// As [`matches_any_case`], where only `**` stands for a slash.
pub fn matches_path_any_case(pattern: &[u8], path: &[u8]) -> bool {
    wildmatch(pattern, path, Mode::IGNORE_CASE | Mode::NO_MATCH_SLASH_LITERAL)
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
