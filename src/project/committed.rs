//! Asks git what `HEAD` holds and ignores. Only that commit's `.gitignore` files count, so no edit
//! of an ignore file or of the index can take a file out of an approval.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::admit::approval::{Blob, Committed};
use crate::supervisor::confined_git::Git;

const LINK: u32 = 0o120000;

pub(super) fn committed(git: &Git, commit: String, workspace: &Path) -> io::Result<Committed> {
    let prefix = workspace.strip_prefix(git.root()).map_err(io::Error::other)?;
    let listing = git.run(&["ls-tree", "-r", "-l", "-z", "--full-tree", &commit], b"")?;
    let tree: Option<BTreeMap<_, _>> = records(&listing).map(tree_entry).collect();
    let tree = tree.ok_or_else(|| io::Error::other("git listed the commit in an unknown form"))?;

    let mut rules: Vec<_> = (tree.iter())
        .filter(|(path, blob)| path.ends_with(".gitignore") && blob.mode < LINK)
        .filter_map(|(path, blob)| Some((path.parent()?, blob.id.as_str())))
        .filter(|(dir, _)| dir.starts_with(prefix) || prefix.starts_with(dir))
        .collect();
    // The last pattern that matches decides, so a deeper file's come later.
    rules.sort();
    let texts = git.blobs(&Vec::from_iter(rules.iter().map(|(_, id)| *id)))?;
    let excludes = rules.iter().zip(&texts).flat_map(|((dir, _), text)| excludes(dir, text));
    let excludes: Vec<_> = excludes.collect();
    let mut ignored = Vec::new();
    if !excludes.is_empty() {
        let list = ["ls-files", "-z", "--others", "--ignored", "--directory"].map(OsString::from);
        let within = ["--".into(), Path::new(".").join(prefix).into()];
        ignored = git.run(&[&list[..], &excludes[..], &within[..]].concat(), b"")?;
    }

    // A directory that is listed with its content matched no rule. It only holds nothing else.
    let mut ignored = Vec::from_iter(BTreeSet::from_iter(records(&ignored).map(path_of)));
    ignored.reverse();
    ignored.dedup_by(|dir, deeper| deeper.starts_with(&*dir));

    let inside = |path: &Path| Some(path.strip_prefix(prefix).ok()?.to_owned());
    Ok(Committed {
        commit: Some(commit),
        ignored: ignored.iter().filter_map(|path| inside(path)).collect(),
        tree: tree.into_iter().filter_map(|(path, blob)| Some((inside(&path)?, blob))).collect(),
    })
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn tree_entry(record: &[u8]) -> Option<(PathBuf, Blob)> {
    let (metadata, path) = record.split_at(record.iter().position(|byte| *byte == b'\t')?);
    let metadata: Vec<_> = str::from_utf8(metadata).ok()?.split_whitespace().collect();
    let [mode, _, id, size] = metadata[..] else { return None };
    let mode = u32::from_str_radix(mode, 8).ok()?;
    let size = if size == "-" { None } else { Some(size.parse().ok()?) };
    Some((path_of(&path[1..]), Blob { mode, id: id.to_owned(), size }))
}

/// The patterns of `dir`'s ignore file, as flags that mean the same at the repository's root.
fn excludes(dir: &Path, text: &[u8]) -> Vec<OsString> {
    let mut base = vec![b'/'];
    for name in dir {
        for byte in name.as_bytes() {
            if b"\\*?[".contains(byte) {
                base.push(b'\\');
            }
            base.push(*byte);
        }
        base.push(b'/');
    }
    let exclude = |line: &[u8]| {
        let line = without_trailing_spaces(line.strip_suffix(b"\r").unwrap_or(line));
        let (sign, pattern) = line.split_at(usize::from(line.starts_with(b"!")));
        let name = pattern.strip_suffix(b"/").unwrap_or(pattern);
        if name.is_empty() || line.starts_with(b"#") || line.contains(&0) {
            return None;
        }
        let depth: &[u8] = if name.contains(&b'/') { b"" } else { b"**/" };
        let pattern = pattern.strip_prefix(b"/").unwrap_or(pattern);
        Some(OsString::from_vec([b"--exclude=", sign, &base, depth, pattern].concat()))
    };
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.split(|byte| *byte == b'\n').filter_map(exclude).collect()
}

fn without_trailing_spaces(mut line: &[u8]) -> &[u8] {
    while let Some(shorter) = line.strip_suffix(b" ").filter(|rest| !rest.ends_with(b"\\")) {
        line = shorter;
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_to_its_own_dir() {
        let text = "\u{feff}# note\r\n*.log  \r\n\r\n/out/\n!keep.log\ndocs/built\n";
        let wanted = [r"/a\*/**/*.log", r"/a\*/out/", r"!/a\*/**/keep.log", r"/a\*/docs/built"];
        let wanted = wanted.map(|pattern| OsString::from(format!("--exclude={pattern}")));
        assert_eq!(excludes(Path::new("a*"), text.as_bytes()), wanted);
    }
}
