//! Paths with gitignore's wildcards. A pattern that matches a directory covers all beneath it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::glob;

pub const MAX_BYTES: usize = 1024;
/// In one list.
pub const MAX_PATTERNS: usize = 256;
/// [`Pattern::states`] has a bit for each part.
pub const MAX_PARTS: usize = 32;
/// The matcher gives up, with no match, on many more.
pub const MAX_STARS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "a pattern may have {MAX_BYTES} bytes and {MAX_PARTS} parts, each with {MAX_STARS} stars"
    )]
    TooLarge,
    #[error("`!` makes no exception here; name the path under `read` or `write` instead")]
    Negated,
    #[error("`{{a,b}}` is no wildcard; write one entry for each")]
    Braces,
    #[error("a `[` is not closed; write `\\[` for the character itself")]
    OpenBracket,
    #[error("a name ends in `\\`; write `\\\\` for the character itself")]
    OpenEscape,
    #[error("`..` cannot follow a wildcard")]
    DotDot,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    /// `**`: any number of directories, or none.
    Dirs,
    Name(Box<[u8]>),
}

impl Part {
    fn is(&self, name: &[u8]) -> bool {
        matches!(self, Self::Name(part) if **part == *name)
    }

    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::Dirs => true,
            // Web frameworks have directories called `[id]`, which an entry may mean as they are.
            Self::Name(part) => **part == *name || glob::matches(part, name),
        }
    }
}

/// What follows the literal directories at the start of an entry. Its last part is never `**`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Vec<Part>);

/// Whether an entry of `protect`, `hide` or `deny` is a pattern.
pub fn has_wildcards(entry: &Path) -> bool {
    is_wild(entry.as_os_str().as_bytes())
}

fn is_wild(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[".contains(byte))
}

/// Why `entry` cannot be granted. Brackets are only characters there.
pub fn check_grant(entry: &Path) -> Result<(), &'static str> {
    match entry.as_os_str().as_bytes().iter().any(|byte| b"*?".contains(byte)) {
        true => Err("it takes no wildcards; name each file, or the folder that holds them"),
        false => check_unexpanded(entry),
    }
}

/// A shell would expand `$HOME/a` and `~user/a`. Taken as names, they would restrict nothing.
/// Routers name files `$id.tsx`, so a variable is known by its capitals or its brace.
pub fn check_unexpanded(entry: &Path) -> Result<(), &'static str> {
    let is_variable = |name: &[u8]| match name {
        [b'$', b'{' | b'(', ..] => true,
        [b'$', rest @ ..] => {
            rest.len() > 1 && rest.iter().all(|c| matches!(c, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
        }
        _ => false,
    };
    let text = entry.as_os_str().as_bytes();
    let names = || text.split(|byte| *byte == b'/');
    let is_other_home = matches!(text, [b'~', b'a'..=b'z', ..]) && text.contains(&b'/');
    if !text.starts_with(b"./") && (names().any(is_variable) || is_other_home) {
        return Err(
            "only a leading `~/` is expanded: write that for your home, or spell the path \
                    out; a file that has this very name takes `./` in front",
        );
    }
    Ok(())
}

/// `entry` as it reads from one directory further up.
pub fn beneath(dir: &Path, entry: &Path) -> PathBuf {
    match Pattern::parse(entry) {
        Ok(Some((base, pattern))) if base == Path::new("") && pattern.floats() => {
            dir.join(if entry.starts_with("**") { "" } else { "**" }).join(entry)
        }
        _ => dir.join(entry),
    }
}

/// The names in a path that has no `.` or `..`.
pub fn names(path: &Path) -> Vec<&[u8]> {
    let (bytes, mut names) = (path.as_os_str().as_bytes(), Vec::with_capacity(16));
    names.extend(bytes.split(|byte| *byte == b'/').filter(|name| !name.is_empty()));
    names
}

impl Pattern {
    /// Splits an entry into the directory where matching starts, as written, and the pattern.
    /// `None` is an entry that is only a path.
    pub fn parse(entry: &Path) -> Result<Option<(&Path, Self)>, Error> {
        let text = entry.as_os_str().as_bytes();
        if text.starts_with(b"!") {
            return Err(Error::Negated);
        }
        let Some(first) = text.iter().position(|byte| b"*?[\\".contains(byte)) else {
            return Ok(None);
        };
        if !is_wild(text) {
            return Ok(None);
        }
        let start = text[..first].iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1);
        let (base, rest) = text.split_at(start);
        let written = rest.split(|byte| *byte == b'/').filter(|it| !matches!(*it, b"" | b"."));
        let mut parts = written.map(part).collect::<Result<Vec<_>, _>>()?;
        if base.is_empty() && parts.len() == 1 {
            parts.insert(0, Part::Dirs);
        }
        // `a/**` and `a*/` are what a directory holds. A match covers what lies deeper.
        if parts.pop_if(|last| *last == Part::Dirs).is_some() || rest.ends_with(b"/") {
            parts.push(Part::Name(Box::new(*b"*")));
        }
        if text.len() > MAX_BYTES || parts.len() > MAX_PARTS {
            return Err(Error::TooLarge);
        }
        Ok(Some((Path::new(std::ffi::OsStr::from_bytes(base)), Self(parts))))
    }

    /// Whether it starts to match at any depth.
    pub fn floats(&self) -> bool {
        self.0[0] == Part::Dirs
    }

    /// Whether one of its parts is exactly `name`.
    pub fn spells(&self, name: &[u8]) -> bool {
        self.0.iter().any(|part| part.is(name))
    }

    /// Whether it matches exactly this path, given by its names from where matching starts.
    pub fn matches(&self, names: &[&[u8]]) -> bool {
        names.split_last().is_some_and(|(name, above)| {
            self.may_end_in(name) && self.states(above) & (1 << (self.0.len() - 1)) != 0
        })
    }

    /// Whether its last part matches `name`.
    pub fn may_end_in(&self, name: &[u8]) -> bool {
        self.0.last().is_some_and(|last| last.matches(name))
    }

    /// Whether it is `**/NAME`, where `other` ends in `NAME`.
    pub fn is_any_depth_of(&self, other: &Self) -> bool {
        self.floats() && self.0.len() == 2 && self.0.last() == other.0.last()
    }

    /// A bit for each part that could match the next name beneath the directory `names`. Two
    /// directories with the same bits have the same matches beneath them, and with none, no match.
    pub fn states(&self, names: &[&[u8]]) -> u64 {
        let start = self.step(0);
        names.iter().fold(start, |states, name| {
            let live = self.0.iter().enumerate().filter(|(at, _)| states & (1 << at) != 0);
            live.fold(0, |next, (at, part)| match part {
                Part::Dirs => next | self.step(at),
                _ if part.matches(name) => next | self.step(at + 1),
                _ => next,
            })
        })
    }

    /// The bit of part `at`, and those that a `**` there can skip to.
    fn step(&self, at: usize) -> u64 {
        match self.0.get(at) {
            Some(Part::Dirs) => (1 << at) | self.step(at + 1),
            Some(_) => 1 << at,
            None => 0,
        }
    }

    /// Whether the directory `names` is one that it spells on the way to a match.
    pub fn passes_through(&self, names: &[&[u8]]) -> bool {
        let Some((name, above)) = names.split_last() else { return true };
        let states = self.states(above);
        let mut inner = self.0[..self.0.len() - 1].iter().enumerate();
        inner.any(|(at, part)| states & (1 << at) != 0 && part.is(name))
    }
}

fn part(text: &[u8]) -> Result<Part, Error> {
    let mut rest = text;
    while let Some((byte, after)) = rest.split_first() {
        let until = |end: u8, from: usize| {
            after.iter().skip(from).position(|byte| *byte == end).map(|at| from + at)
        };
        rest = match byte {
            b'\\' => after.get(1..).ok_or(Error::OpenEscape)?,
            b'[' => {
                let first = 1 + usize::from(matches!(after.first(), Some(b'!' | b'^')));
                &after[until(b']', first).ok_or(Error::OpenBracket)?..]
            }
            b'{' if until(b'}', 0).is_some_and(|end| after[..end].contains(&b',')) => {
                return Err(Error::Braces);
            }
            _ => after,
        };
    }
    match text {
        _ if text.iter().filter(|byte| **byte == b'*').count() > MAX_STARS => Err(Error::TooLarge),
        b".." => Err(Error::DotDot),
        b"**" => Ok(Part::Dirs),
        _ => Ok(Part::Name(text.into())),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn covers(entry: &str, path: &str) -> bool {
        let (base, pattern) = Pattern::parse(Path::new(entry)).unwrap().unwrap();
        let rest = Path::new(path).strip_prefix(base).map(names).unwrap_or_default();
        (1..=rest.len()).any(|depth| pattern.matches(&rest[..depth]))
    }

    #[test]
    fn a_pattern_covers_the_files_that_git_would_ignore() {
        let dir = tempfile::tempdir().unwrap();
        let git = |args: &[&str]| {
            let output = Command::new("git").args(args).current_dir(&dir).output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        git(&["init", "-q"]);
        let mut files = Vec::new();
        for dirs in ["", "a/", "b/", "a/a/", "a/b/", "ab/a/", "b/a/b/"] {
            std::fs::create_dir_all(dir.path().join(dirs)).unwrap();
            files.extend(["a.x", "b.x", "ba"].map(|name| format!("{dirs}{name}")));
        }
        files.iter().for_each(|file| std::fs::write(dir.path().join(file), "").unwrap());
        let parts = ["a", "b", "*", "**", "a*", "*.x", "?", "[ab]", "[!a]*", "\\a"];
        let (mut random, mut ignored) = (fastrand::Rng::with_seed(3), 0);
        for _ in 0..crate::fuzz::rounds(150) {
            let chosen = (0..random.usize(1..5)).map(|_| parts[random.usize(..parts.len())]);
            let mut entry = chosen.collect::<Vec<_>>().join("/");
            if !entry.ends_with("**") && random.u8(..5) == 0 {
                entry.push('/');
            }
            if is_wild(entry.as_bytes()) {
                let theirs = git(&["ls-files", "-oi", "-x", &entry]);
                for file in &files {
                    let expected = theirs.lines().any(|line| line == file);
                    assert_eq!(covers(&entry, file), expected, "{entry} on {file}");
                    ignored += usize::from(expected);
                }
            }
        }
        assert!(ignored > 100);
    }

    #[test]
    fn brackets_also_stand_for_themselves() {
        assert!(covers("app/[id]/page.tsx", "app/[id]/page.tsx"));
        assert!(covers("app/[id]/page.tsx", "app/d/page.tsx"));
        assert!(!covers("app/\\[id]/page.tsx", "app/d/page.tsx"));
    }

    #[test]
    fn what_would_silently_match_nothing_is_an_error() {
        for (entry, error) in [
            ("!keep.pem", Error::Negated),
            ("*.{pem,key}", Error::Braces),
            ("a[bc", Error::OpenBracket),
            ("[]", Error::OpenBracket),
            ("*\\", Error::OpenEscape),
            ("*/../a", Error::DotDot),
            (&"a*".repeat(17), Error::TooLarge),
            (&"?/".repeat(33), Error::TooLarge),
        ] {
            assert_eq!(Pattern::parse(Path::new(entry)), Err(error), "{entry}");
        }
    }

    #[test]
    fn a_damaged_pattern_is_refused_or_can_be_matched() {
        crate::fuzz::text(&["a/**/[b-d]*.pem", "**/x\\*/?"], 5000, |text| {
            let Ok(Some((_, pattern))) = Pattern::parse(Path::new(text)) else { return false };
            let path = names(Path::new("a/x*/c.pem"));
            assert!(!pattern.matches(&path) || pattern.states(&path[..2]) != 0);
            true
        });
    }
}
