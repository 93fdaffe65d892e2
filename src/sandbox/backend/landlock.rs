//! Enforces a layout with no mounts. The task runs on the host's own tree under Landlock, and what
//! would have been private lives in a temporary directory.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use super::Exclusions;
use crate::disk::Dir;
use crate::profiles::{Error, MountKind, Right};
use crate::sandbox::Layout;
use crate::sandbox::ruleset::LandlockRuleset;

/// Where a task may change things, for the supervisor that changes metadata on its behalf.
#[derive(Debug, Default)]
pub struct Writable(BTreeMap<PathBuf, bool>);

impl Writable {
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().find_map(|ancestor| self.0.get(ancestor)).is_some_and(|writable| *writable)
    }
}

/// Fills the task's home and adds its rules. Without `carving`, the restrictions inside the
/// workspace are left out; those elsewhere are Pinfold's own and the operator's, and stay.
pub fn apply(layout: &Layout, rules: &LandlockRuleset, carving: bool) -> Result<Writable, Error> {
    for path in &layout.missing {
        let top = Dir::open(Path::new("/")).map_err(Error::at(path))?.filled_for(layout.identity);
        make_dirs(top, path).map_err(Error::at(path))?;
    }
    let exclusions = Exclusions::of(layout, carving);
    let mut writable =
        Writable(exclusions.unwritable().map(|path| (path.to_owned(), false)).collect());
    for mount in &layout.mounts {
        let granted = match &mount.kind {
            MountKind::Host { source, right, .. } => Some((source, *right)),
            MountKind::Readable => Some((&mount.path, Right::Read)),
            MountKind::Private => Some((&mount.path, Right::Write)),
            _ => None,
        };
        if let Some((path, right)) = granted {
            exclusions.allow(rules, path, right).map_err(Error::at(path))?;
            writable.0.entry(path.clone()).or_insert(right == Right::Write);
        }
        if let Some(holder) = mount
            .within
            .map(|index| &layout.mounts[index])
            .filter(|it| it.kind == MountKind::Private)
        {
            let home = Dir::open(&holder.path)
                .map_err(Error::at(&holder.path))?
                .filled_for(layout.identity);
            let inside = mount.path.strip_prefix(&holder.path).unwrap_or(&mount.path);
            populate(home, inside, &mount.kind).map_err(Error::at(&mount.path))?;
        }
    }
    Ok(writable)
}

fn make_dirs(top: Dir, path: &Path) -> io::Result<Dir> {
    let mut names = path.components().filter(|step| matches!(step, Component::Normal(_)));
    names.try_fold(top, |parent, name| parent.make(name))
}

/// A link stands in for each mount.
fn populate(home: Dir, path: &Path, item: &MountKind) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let parent = make_dirs(home, parent)?;
    match item {
        MountKind::File(content) => parent.create(name)?.write_all(content),
        MountKind::Link(target) | MountKind::Host { source: target, .. } => {
            parent.link(name, target)
        }
        MountKind::Dir => parent.make(name).map(drop),
        _ => Ok(()),
    }
}
