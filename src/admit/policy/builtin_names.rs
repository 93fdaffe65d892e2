//! The names that every workspace protects or hides, from `policies/protected.yaml`.
//!
//! A path is given by its names from the workspace, and each question is about its last name.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use crate::glob;

type Text = &'static str;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct File {
    protect: Vec<Group>,
    ordinary: Vec<&'static str>,
    exempt: Vec<&'static str>,
    unprotected: Vec<&'static str>,
    release_trees: Vec<&'static str>,
    hide: Vec<Group>,
    cleaned: Vec<&'static str>,
    backups: Vec<&'static str>,
    templates: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Group {
    reason: Text,
    #[serde(default)]
    root: Vec<&'static str>,
    #[serde(default)]
    anywhere: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
struct Outputs {
    dirs: Vec<&'static str>,
}

static FILE: LazyLock<File> = builtin!("protected");
static OUTPUTS: LazyLock<Outputs> = builtin!("outputs");
static PROTECT: LazyLock<Table> = LazyLock::new(|| Table::of(&FILE.protect));
static HIDE: LazyLock<Table> = LazyLock::new(|| Table::of(&FILE.hide));
/// The entries of both tables that have two names.
static IN_DIRS: LazyLock<Vec<&BuiltinName>> =
    LazyLock::new(|| PROTECT.all().chain(HIDE.all()).filter(|it| it.dir.is_some()).collect());

/// Everything that the answers depend on, for those who remember them.
pub const TEXT: [&str; 2] = [
    include_str!(concat!(env!("OUT_DIR"), "/protected.json")),
    include_str!(concat!(env!("OUT_DIR"), "/outputs.json")),
];

/// One entry of the file.
#[derive(Debug, PartialEq, Eq)]
pub struct BuiltinName {
    pub written: &'static str,
    pub reason: &'static str,
    pub anywhere: bool,
    /// An entry is a name, or a directory and a name.
    dir: Option<&'static [u8]>,
    name: &'static [u8],
}

/// Entries in the order of [`key`], so that a name is compared with few of them.
struct Table {
    entries: Vec<([u8; 2], BuiltinName)>,
    /// The entries that begin with `*`.
    wild: Vec<BuiltinName>,
}

fn key(name: &[u8]) -> [u8; 2] {
    [0, 1].map(|at| name.get(at).map_or(0, u8::to_ascii_lowercase))
}

impl Table {
    fn of(groups: &'static [Group]) -> Self {
        let mut table = Self { entries: Vec::with_capacity(128), wild: Vec::new() };
        for group in groups {
            for (list, anywhere) in [(&group.root, false), (&group.anywhere, true)] {
                for written in list {
                    let (dir, name) = match written.split_once('/') {
                        Some((dir, name)) => (Some(dir.as_bytes()), name.as_bytes()),
                        None => (None, written.as_bytes()),
                    };
                    let entry = BuiltinName { written, reason: group.reason, anywhere, dir, name };
                    match name[0] {
                        b'*' => table.wild.push(entry),
                        _ => table.entries.push((key(name), entry)),
                    }
                }
            }
        }
        table.entries.sort_unstable_by_key(|(key, _)| *key);
        table
    }

    fn all(&self) -> impl Iterator<Item = &BuiltinName> {
        self.entries.iter().map(|(_, entry)| entry).chain(&self.wild)
    }

    /// `name` is folded already.
    fn find(&self, above: &[&[u8]], name: &[u8]) -> Option<&BuiltinName> {
        let wanted = key(name);
        let first = self.entries.partition_point(|(key, _)| *key < wanted);
        let near = self.entries[first..].iter().take_while(|(key, _)| *key == wanted);
        near.map(|(_, entry)| entry).chain(&self.wild).find(|entry| {
            is_like(entry.name, name)
                && match (entry.dir, above.split_last()) {
                    (None, _) => entry.holds_in(above),
                    (Some(dir), Some((parent, above))) => {
                        is_like(dir, &fold(parent)) && entry.holds_in(above)
                    }
                    (Some(_), None) => false,
                }
        })
    }
}

impl BuiltinName {
    fn holds_in(&self, dir: &[&[u8]]) -> bool {
        dir.is_empty() || self.anywhere && !is_exempt(dir)
    }
}

fn is_like(pattern: &[u8], name: &[u8]) -> bool {
    // Most names differ in their last byte, which spares the matcher.
    let ends = pattern.last().zip(name.last());
    ends.is_some_and(|(ours, theirs)| *ours == b'*' || ours.eq_ignore_ascii_case(theirs))
        && glob::matches_any_case(pattern, name)
}

/// The name that a file system which folds case takes `name` for: `.vſcode` is `.vscode` there.
fn fold(name: &[u8]) -> Cow<'_, [u8]> {
    if name.is_ascii() {
        return Cow::Borrowed(name);
    }
    let is_ignorable = |c: &char| {
        matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
            | '\u{fff0}'..='\u{fff8}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e0fff}')
    };
    let text = String::from_utf8_lossy(name);
    let letters = text.nfd().filter(|c| !is_ignorable(c));
    let folded: String =
        letters.flat_map(char::to_lowercase).flat_map(char::to_uppercase).collect();
    Cow::Owned(folded.into_bytes())
}

/// The names of the directories that toolchains fill.
pub fn output_dirs() -> &'static [&'static str] {
    &OUTPUTS.dirs
}

pub fn is_output(name: &[u8]) -> bool {
    OUTPUTS.dirs.iter().any(|output| output.as_bytes() == name)
}

/// `path` is relative to the workspace.
pub fn is_in_output(path: &std::path::Path) -> bool {
    path.parent().is_some_and(|dir| dir.iter().any(|name| is_output(name.as_encoded_bytes())))
}

/// Whether no built-in name holds in this directory.
pub fn is_exempt(dir: &[&[u8]]) -> bool {
    dir.iter().any(|name| is_output(name) || FILE.exempt.iter().any(|it| it.as_bytes() == *name))
}

/// Whether packaging tools would give this name to a directory that holds a whole project. An agent
/// host starts in its worktrees, whatever their names.
pub fn is_release_tree(dir: &[&[u8]]) -> bool {
    match dir {
        [.., outer, inner, _] if is_ordinary(outer, inner) => false,
        [.., name] => glob::matches_any(&FILE.release_trees, name),
        [] => false,
    }
}

pub fn protection(path: &[&[u8]]) -> Option<&'static BuiltinName> {
    let (name, above) = path.split_last()?;
    let is_unprotected = |dir: &&[u8]| FILE.unprotected.iter().any(|it| it.as_bytes() == *dir);
    let found = PROTECT.find(above, &fold(name))?;
    (!above.iter().any(is_unprotected)).then_some(found)
}

/// Whether `name` is an ordinary directory inside the protected `dir`.
pub fn is_ordinary(dir: &[u8], name: &[u8]) -> bool {
    ordinary_in(dir).is_some_and(|inner| inner.as_bytes() == name)
}

/// The ordinary directory that the protected `dir` may hold.
pub fn ordinary_in(dir: &[u8]) -> Option<&'static str> {
    let mut ordinary = FILE.ordinary.iter().filter_map(|path| path.split_once('/'));
    ordinary.find(|(outer, _)| outer.as_bytes() == dir).map(|(_, inner)| inner)
}

/// The entry that hides this path, as a secret or as a backup of one.
pub fn hiding(path: &[&[u8]]) -> Option<&'static BuiltinName> {
    secret_or_template(path).filter(|_| !has_template_word(path[path.len() - 1]))
}

/// Whether this is a model for a secret, which is then likely to be put beside it.
pub fn is_template(path: &[&[u8]]) -> bool {
    let Some((name, above)) = path.split_last() else { return false };
    let is_for_env = name.starts_with(b"env.") && !is_exempt(above);
    (is_for_env || secret_or_template(path).is_some()) && has_template_word(name)
}

fn secret_or_template(path: &[&[u8]]) -> Option<&'static BuiltinName> {
    static BACKUP: BuiltinName = BuiltinName {
        written: "a backup of a settings file",
        reason: "it may hold logins",
        anywhere: true,
        dir: None,
        name: b"",
    };
    let (name, above) = path.split_last()?;
    let name = fold(name);
    HIDE.find(above, &name).or_else(|| {
        originals(&name).find_map(|original| {
            let is_cleaned = FILE.cleaned.iter().any(|it| it.as_bytes() == original);
            match is_cleaned && BACKUP.holds_in(above) {
                true => Some(&BACKUP),
                false => HIDE.find(above, original),
            }
        })
    })
}

/// The names that `name` could be a backup of.
fn originals(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let near = FILE.backups.iter().filter(|backup| backup.as_bytes().last() == name.last());
    near.filter_map(|backup| {
        let (before, after) = backup.split_once('*')?;
        name.strip_suffix(after.as_bytes())?.strip_prefix(before.as_bytes())
    })
}

fn has_template_word(name: &[u8]) -> bool {
    let has = |wanted: &str| {
        let mut words = name.split(|byte| !byte.is_ascii_alphanumeric());
        words.any(|word| word.eq_ignore_ascii_case(wanted.as_bytes()))
    };
    FILE.templates.iter().any(|word| has(word)) && !has("local")
}

/// The entries that begin with this directory, as some do with `.github`.
pub fn through(path: &[&[u8]]) -> Vec<&'static BuiltinName> {
    let Some((name, above)) = path.split_last() else { return Vec::new() };
    let name = fold(name);
    let begins =
        |entry: &&BuiltinName| entry.dir.is_some_and(|dir| dir.eq_ignore_ascii_case(&name));
    IN_DIRS.iter().copied().filter(begins).filter(|entry| entry.holds_in(above)).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::pattern::names;

    #[track_caller]
    fn sorts(question: fn(&[&[u8]]) -> bool, yes: &str, no: &str) {
        for (paths, expected) in [(yes, true), (no, false)] {
            for path in paths.split_whitespace() {
                assert_eq!(question(&names(Path::new(path))), expected, "{path}");
            }
        }
    }

    #[test]
    fn a_name_is_protected_at_the_depths_where_the_host_obeys_it() {
        sorts(
            |path| protection(path).is_some(),
            "lefthook-local.yml .config/lefthook.toml a/b/.claude a/.github/hooks .github/workflows \
             a/mise.dev.toml a/x.code-workspace .VSCode a/.vſcode .\u{212a}iro .cla\u{200c}ude",
            "a/.github/workflows hooks a/Jenkinsfile node_modules/a/.vscode a/dist/.envrc \
             src/lefthook.rs config.toml .git/refs/heads/mise.toml .claudé",
        );
    }

    #[test]
    fn secrets_and_their_backups_are_hidden_and_templates_are_not() {
        sorts(
            |path| hiding(path).is_some(),
            ".env a/.env.local .ENV .env~ #.env# .env.swp ..env.swp .prod.env.swp prod.env.bak \
             .env.defaults.local a/.aws/credentials .npmrc~ id_rsa .envrc",
            ".env.example example.env .env.sample~ env .environment id_rsa.pub key.pem credentials \
             .npmrc target/.env src/env.rs ~",
        );
        sorts(is_template, "a/.env.example example.env env.sample", ".env example.rs");
    }

    #[test]
    fn every_entry_matches_its_own_name() {
        for table in [&*PROTECT, &*HIDE] {
            for entry in table.all() {
                let path = entry.written.replace('*', "zz");
                let path = names(Path::new(&path));
                let (name, above) = path.split_last().unwrap();
                assert!(table.find(above, name).is_some(), "{}", entry.written);
            }
        }
    }
}
