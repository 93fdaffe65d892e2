//! Hosts tidy a path before they open it, each in its own way. These are all that one could mean.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use crate::admit::policy::absolute;

const MAX_BYTES: usize = 4096;
const MAX_CANDIDATES: usize = 16;

/// Absolute paths, with links unresolved. `None` when a host might do more with it than is known here.
pub fn candidates(written: &str, cwd: &Path, home: &Path) -> Option<Vec<PathBuf>> {
    if written.len() > MAX_BYTES {
        return None;
    }
    let mut spellings = vec![written.to_owned()];
    let mut candidates = Vec::new();
    for next in 0..MAX_CANDIDATES {
        let Some(normalize) = spellings.get(next).cloned() else {
            candidates.sort();
            candidates.dedup();
            return Some(candidates);
        };
        if !is_plain(&normalize) {
            return None;
        }
        // Some take `..` off before they follow links, and some expand `~`.
        candidates.extend([cwd.join(&normalize), absolute(normalize.as_ref(), cwd, home)]);
        let decoded = percent_decode_str(&normalize).decode_utf8().map(String::from);
        for tidied in decoded.into_iter().chain([normalize.nfc().collect()]) {
            if !spellings.contains(&tidied) {
                spellings.push(tidied);
            }
        }
    }
    None
}

fn is_plain(path: &str) -> bool {
    let is_trimmed = |c: char| c.is_whitespace() || c == '\u{feff}';
    let has_prefix = path.starts_with('@') || path.starts_with("file:");
    !has_prefix && path.trim_matches(is_trimmed) == path && !path.contains(['\0', '\\'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(written: &str) -> Option<Vec<String>> {
        let found = candidates(written, "/w".as_ref(), "/h".as_ref())?;
        Some(found.iter().map(|path| path.display().to_string()).collect())
    }

    #[test]
    fn each_way_to_read_a_path_is_kept() {
        assert_eq!(of("src/a.rs").unwrap(), ["/w/src/a.rs"]);
        assert_eq!(of("link/../a").unwrap(), ["/w/a", "/w/link/../a"]);
        assert_eq!(of("~/.ssh").unwrap(), ["/h/.ssh", "/w/~/.ssh"]);
        assert_eq!(of("%252Eenv").unwrap(), ["/w/%252Eenv", "/w/%2Eenv", "/w/.env"]);
        assert_eq!(of("e\u{301}").unwrap(), ["/w/e\u{301}", "/w/\u{e9}"]);
    }

    #[test]
    fn what_a_host_would_rewrite_further_is_refused() {
        let endless = format!("%{}2E", "25".repeat(40));
        for written in [" .env", ".env\n", "@.env", "file:///w/.env", "a\\b", "a%00", &endless] {
            assert_eq!(of(written), None, "{written:?}");
        }
    }
}
