//! Finds the entries of a contract that match nothing, and are one slip from something that exists.
//! A misspelt `hide` hides nothing, and no run would tell.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::admit::policy::builtin_names::{is_exempt, is_output};
use crate::contract::{Contract, Located, covers, inside, plan};
use crate::disk::list_dir_best_effort;
use crate::pattern::{self, Pattern};

/// How many entries of the workspace are looked at, the nearest first. In a larger one, patterns are
/// not judged.
const MAX_FILES: usize = 50_000;
/// How many entries of a contract that match nothing are looked into.
const MAX_UNMATCHED: usize = 64;
/// Shorter names are one slip from too many others.
const MIN_LETTERS: usize = 3;
const MAX_NAME: usize = 64;

pub fn warnings(contract: &Contract) -> Vec<String> {
    let workspace = &contract.workspace;
    let whole = plan::full_graph(contract, plan::Lane::Agent);
    // A line that a member inherits stands for two paths, and one of them is enough.
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for (entry, restricts) in entries(&whole.plan) {
        if let Some(at) = &entry.at {
            let paths = lines.entry((at.file.clone(), at.line, at.column)).or_default();
            if !paths.contains(&(entry, restricts)) {
                paths.push((entry, restricts));
            }
        }
    }
    let files = LazyCell::new(|| files(workspace));
    let matches = |entry: &Path| match inside(entry) {
        Some(path) if workspace.join(&path).symlink_metadata().is_ok() => true,
        Some(path) if pattern::has_wildcards(entry) => {
            files.len() >= MAX_FILES || is_in_outputs(&path) || first_match(entry, &files).is_some()
        }
        Some(path) => is_in_outputs(&path),
        None => true,
    };
    let unmatched = lines.values().filter(|paths| !paths.iter().any(|(it, _)| matches(&it.value)));
    let warning = |paths: &Vec<(&Located<PathBuf>, bool)>| {
        let (Located { value, at }, restricts) = paths[0];
        let meant = meant(value, restricts, &files)?;
        let (entry, meant) = (value.display(), meant.display());
        Some(format!("`{entry}` matches nothing ({}), but `{meant}` exists", at.as_ref()?))
    };
    unmatched.take(MAX_UNMATCHED).filter_map(warning).collect()
}

/// Each with whether it restricts. What `write` names need not exist.
fn entries(plan: &plan::Plan) -> impl Iterator<Item = (&Located<PathBuf>, bool)> {
    let blocks = || plan.nodes.iter().map(|node| &node.sandbox).chain([&plan.sandbox]);
    let restricting = blocks().flat_map(|keys| [&keys.protect, &keys.hide]).flatten().flatten();
    let granting =
        blocks().map(|keys| &keys.read).chain([&plan.agent_writable]).flatten().flatten();
    let restricting = restricting.chain(&plan.agent_protected).map(|entry| (entry, true));
    restricting.chain(granting.map(|entry| (entry, false)))
}

fn is_in_outputs(path: &Path) -> bool {
    path.iter().any(|name| is_output(name.as_bytes()))
}

fn files(workspace: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    while let Some(dir) = pending.pop_front()
        && files.len() < MAX_FILES
    {
        let mut listed = list_dir_best_effort(&workspace.join(&dir), MAX_FILES - files.len());
        listed.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        for entry in listed {
            if entry.kind == FileType::Directory && !is_exempt(&[entry.name.as_bytes()]) {
                pending.push_back(dir.join(&entry.name));
            }
            files.push(dir.join(entry.name));
        }
    }
    files
}

/// `files` has every directory too, so a match need only be exact.
fn first_match<'a>(entry: &Path, files: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let (base, pattern) = Pattern::parse(entry).ok()??;
    let base = inside(base)?;
    files.iter().find(|file| {
        pattern.may_end_in(
            file.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default(),
        ) && file.strip_prefix(&base).is_ok_and(|rest| pattern.matches(&pattern::names(rest)))
    })
}

/// What exists, and would match if one name of `entry` were spelt otherwise.
fn meant<'a>(entry: &Path, restricts: bool, files: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let text = entry.to_str()?;
    if pattern::has_wildcards(entry) {
        let lower = text.to_lowercase();
        return slips(text).chain([lower]).find_map(|slip| first_match(slip.as_ref(), files));
    }
    let wanted = inside(entry)?;
    let is_near = |file: &&PathBuf| {
        let mut pairs = wanted.iter().zip(file.iter()).filter(|(ours, theirs)| ours != theirs);
        let is_slip = pairs.next().is_some_and(|(ours, theirs)| {
            let [ours, theirs] = [ours, theirs].map(|name| name.to_string_lossy().to_lowercase());
            (MIN_LETTERS..=MAX_NAME).contains(&ours.len())
                && strsim::osa_distance(&ours, &theirs) <= 1
        });
        is_slip && pairs.next().is_none() && wanted.iter().count() == file.iter().count()
    };
    // In `.gitignore` a bare name holds at any depth, and here it is a path.
    let deeper = |file: &&PathBuf| restricts && covers(&Path::new("**").join(&wanted), file);
    files.iter().find(is_near).or_else(|| files.iter().find(deeper))
}

/// The patterns that differ from `text` by one letter.
fn slips(text: &str) -> impl Iterator<Item = String> {
    let is_letter = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
    let in_long_word = move |at: &usize| {
        let before = (0..*at).rev().take_while(|at| is_letter(*at)).count();
        is_letter(*at) && before + (*at..).take_while(|at| is_letter(*at)).count() >= MIN_LETTERS
    };
    (0..text.len().min(MAX_NAME)).filter(in_long_word).flat_map(move |at| {
        let (before, letter, after) = (&text[..at], &text[at..=at], &text[at + 1..]);
        let mut slips = vec![
            format!("{before}{after}"),
            format!("{before}?{after}"),
            format!("{before}?{letter}{after}"),
            format!("{before}{letter}?{after}"),
        ];
        if is_letter(at + 1) {
            slips.push(format!("{before}{}{letter}{}", &after[..1], &after[1..]));
        }
        slips
    })
}
