//! Compares paths as the standard library does, several times faster. It parses both paths component
//! by component, which was a large part of every start; here only the first difference is looked at.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How two paths first differ.
enum Difference {
    None,
    /// One is an ancestor of the other. `Less` when it is the first.
    Depth(Ordering),
    Name(Ordering),
    /// At a `.`, a `..` or a spare slash, which takes parsing to judge.
    Unclear,
}

fn difference(one: &Path, other: &Path) -> Difference {
    let (one, other) = (one.as_os_str().as_bytes(), other.as_os_str().as_bytes());
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
    let same = 8 * words.take_while(|(a, b)| a == b).count();
    let same = same + one[same..].iter().zip(&other[same..]).take_while(|(a, b)| a == b).count();
    let name = |path: &'_ [u8], from: usize| {
        let length = path[from..].iter().take_while(|byte| **byte != b'/').count();
        Some(from..from + length).filter(|name| !matches!(&path[name.clone()], b"" | b"." | b".."))
    };
    let deeper = |path, order| {
        name(path, same + 1).map_or(Difference::Unclear, |_| Difference::Depth(order))
    };
    match (one.get(same), other.get(same)) {
        (None, None) => Difference::None,
        (None, Some(b'/')) if same > 0 => deeper(other, Ordering::Less),
        (Some(b'/'), None) if same > 0 => deeper(one, Ordering::Greater),
        _ => {
            let start =
                one[..same].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
            match name(one, start).zip(name(other, start)) {
                Some((a, b)) => Difference::Name(one[a].cmp(&other[b])),
                None => Difference::Unclear,
            }
        }
    }
}

/// The same as `Path::cmp`.
pub fn order(one: &Path, other: &Path) -> Ordering {
    match difference(one, other) {
        Difference::None => Ordering::Equal,
        Difference::Depth(order) | Difference::Name(order) => order,
        Difference::Unclear => one.cmp(other),
    }
}

pub trait Within {
    /// The same as `Path::starts_with`.
    fn is_within(&self, tree: impl AsRef<Path>) -> bool;
    /// The same as `Path::strip_prefix`.
    fn inside(&self, tree: impl AsRef<Path>) -> Option<&Path>;
}

impl Within for Path {
    fn is_within(&self, tree: impl AsRef<Path>) -> bool {
        match difference(self, tree.as_ref()) {
            Difference::None | Difference::Depth(Ordering::Greater) => true,
            Difference::Depth(_) | Difference::Name(_) => false,
            Difference::Unclear => self.starts_with(tree),
        }
    }

    fn inside(&self, tree: impl AsRef<Path>) -> Option<&Path> {
        let (tree, bytes) = (tree.as_ref(), self.as_os_str().as_bytes());
        match difference(self, tree) {
            Difference::Depth(Ordering::Greater) => {
                Some(OsStr::from_bytes(&bytes[tree.as_os_str().len() + 1..]).as_ref())
            }
            Difference::Depth(_) | Difference::Name(_) => None,
            Difference::None | Difference::Unclear => self.strip_prefix(tree).ok(),
        }
    }
}

/// In `sorted`, the index of the nearest entry at or above `path`.
pub fn nearest<T>(sorted: &[T], path_of: impl Fn(&T) -> &Path, path: &Path) -> Option<usize> {
    let (mut path, mut before) = (path, sorted);
    loop {
        before = &before[..before.partition_point(|entry| order(path_of(entry), path).is_le())];
        let last = path_of(before.last()?);
        if path.is_within(last) {
            return Some(before.len() - 1);
        }
        // An entry above `path` sorts before `last`, and so is above that too.
        path = path.ancestors().find(|above| last.is_within(above))?;
    }
}

/// A path as the key of a map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub PathBuf);

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        order(&self.0, &other.0)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_entry_is_the_deepest_above() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut path = || -> PathBuf {
            let names = (0..random.usize(..5)).map(|_| ["a", "a-", "b"][random.usize(..3)]);
            ["/"].into_iter().chain(names).collect()
        };
        for _ in 0..5_000 {
            let sorted = Vec::from_iter(std::collections::BTreeSet::from([(); 8].map(|()| path())));
            let path = path();
            let deepest = sorted.iter().rposition(|entry| path.starts_with(entry));
            assert_eq!(nearest(&sorted, PathBuf::as_path, &path), deepest, "{path:?} {sorted:?}");
        }
    }

    #[test]
    fn every_answer_is_the_standard_librarys() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |most| {
            (0..random.usize(..most))
                .map(|_| ['/', '/', '.', 'a', '-'][random.usize(..5)])
                .collect::<String>()
        };
        for _ in 0..300_000 {
            let shared = text(20);
            let [one, other] = [(); 2].map(|()| PathBuf::from(shared.clone() + &text(5)));
            assert_eq!(order(&one, &other), one.cmp(&other), "{one:?} {other:?}");
            assert_eq!(one.inside(&other), one.strip_prefix(&other).ok(), "{one:?} {other:?}");
            assert_eq!(one.is_within(&other), one.starts_with(&other), "{one:?} {other:?}");
        }
    }
}
