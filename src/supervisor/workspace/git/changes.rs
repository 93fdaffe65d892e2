//! Decides a change inside a git directory, by the kind of its name.

use std::path::Path;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::files::{self, FileId, exists};
use super::place::{Owner, Place};
use super::refusal::{Refusal, ensure};
use super::rules::{Kind, is_listed, rules};
use super::{After, Decision, GitGuard, objects};
use crate::admit::policy::{BuiltIn, Origin, PathRule};
use crate::sandbox::broker::{Change, Verdict};

impl GitGuard {
    /// `None` when no side of `change` is in a git directory.
    pub(super) fn decide(&mut self, change: &Change) -> Option<Decision> {
        Some(match *change {
            Change::Create { at, kind } => self.create(&self.place(at.path)?, kind),
            Change::Write { at } => self.write(&self.place(at.path)?),
            Change::Metadata { at } => self.metadata(&self.place(at.path)?),
            Change::Remove { at, kind } => self.remove(&self.place(at.path)?, kind),
            Change::Link { from, to } => {
                self.place(to.path).or_else(|| self.place(from?.path))?;
                // Git then renames or copies.
                Err(Refusal::Quiet(Errno::PERM))
            }
            Change::Rename { from, to, kind, exchange } => {
                match (self.place(from.path), self.place(to.path)) {
                    (None, None) => return None,
                    _ if exchange => Err(Refusal::NotListed),
                    (Some(from), Some(to)) if kind == FileType::RegularFile => {
                        self.rename(&from, &to)
                    }
                    (from, to) => {
                        let open = from.iter().chain(&to).try_for_each(|it| self.open(it));
                        // `mv` then copies and removes, and each step is judged.
                        open.and(Err(Refusal::Quiet(Errno::XDEV)))
                    }
                }
            }
        })
    }

    /// Fails unless the task may change this part of this repository at all.
    pub(super) fn open(&self, place: &Place) -> Result<(), Refusal> {
        let is_built_in = |rule: &&PathRule| {
            matches!(rule.origin, Origin::BuiltIn(BuiltIn::Protected | BuiltIn::Git))
        };
        ensure(
            self.layout.restrictions(&place.path()).iter().all(is_built_in),
            Refusal::Restricted,
        )?;
        match place.owner {
            Owner::Task => Ok(()),
            Owner::Other => Err(Refusal::Nested),
            Owner::Workspace if self.history.is_none() => {
                // An installer of hooks needs the lock to succeed.
                let is_settings = is_listed(&["config", "config.lock"], &place.name);
                let works = self.is_writable(&self.layout.workspace);
                let is_open = place.kind() != Kind::Never || is_listed(&rules().dirs, &place.name);
                let refusal = if is_open { Refusal::ReadOnly } else { Refusal::Restricted };
                ensure(is_settings && !place.is_linked() && works, refusal)
            }
            Owner::Workspace => {
                let is_shared = !place.is_linked() && is_listed(&rules().shared, &place.name);
                let is_new = place.is_linked() && place.dot_git().is_none();
                ensure(
                    is_shared || is_new || self.worktree(place).is_some(),
                    Refusal::OtherWorktree,
                )
            }
        }
    }

    pub(super) fn is_own(&self, path: &Path) -> bool {
        FileId::of(path).is_some_and(|id| self.made.contains_key(&id))
    }

    fn create(&mut self, place: &Place, kind: FileType) -> Decision {
        self.open(place)?;
        let (rules, own) = (rules(), place.owner == Owner::Task);
        let listed = |list| is_listed(list, &place.name);
        let is_top = place.name.as_os_str().is_empty();
        self.after = match (kind, place.kind()) {
            (FileType::Directory, _) if is_top => After::Record,
            (FileType::Directory, _) if listed(&rules.dirs) || own && listed(&rules.own_dirs) => {
                if own {
                    After::Nothing
                } else {
                    After::Record
                }
            }
            (FileType::RegularFile | FileType::Symlink, _) if own && listed(&rules.own_links) => {
                After::Nothing
            }
            (FileType::RegularFile, Kind::Free | Kind::Log) => After::Nothing,
            (FileType::RegularFile, Kind::Temp) => After::Record,
            (FileType::RegularFile, Kind::Lines) => After::Defer(place.clone()),
            (FileType::RegularFile, Kind::Gitdir | Kind::Commondir) => self.link_file(place)?,
            (FileType::RegularFile, Kind::Config | Kind::Index | Kind::Ref)
                if self.is_own(&place.private) =>
            {
                After::Defer(place.clone())
            }
            _ => return Err(Refusal::NotListed),
        };
        Ok(Verdict::Allow)
    }

    pub(super) fn write(&self, place: &Place) -> Decision {
        self.open(place)?;
        match place.kind() {
            Kind::Free | Kind::Log => Ok(Verdict::Allow),
            Kind::Temp => self.if_own(place),
            Kind::Config | Kind::Lines if self.history.is_some() => Err(Refusal::InPlace),
            _ if place.owner == Owner::Workspace && self.history.is_none() => {
                Err(Refusal::Restricted)
            }
            _ => Err(Refusal::NotListed),
        }
    }

    fn if_own(&self, place: &Place) -> Decision {
        ensure(self.is_own(&place.path()), Refusal::NotOwn).map(|()| Verdict::Allow)
    }

    fn metadata(&self, place: &Place) -> Decision {
        self.open(place)?;
        if place.owner == Owner::Task || self.is_own(&place.path()) {
            return Ok(Verdict::Allow);
        }
        match place.kind() {
            Kind::Free | Kind::Temp => self.write(place),
            // Git renews an object's time, so that `gc` spares it, and sets the mode of a new file.
            Kind::Object | Kind::Pack => Ok(objects::touch(&place.path())?),
            Kind::LfsObject | Kind::PackIndex | Kind::Log | Kind::Table => Ok(Verdict::Discard),
            _ => Err(Refusal::NotListed),
        }
    }

    fn remove(&mut self, place: &Place, kind: FileType) -> Decision {
        self.open(place)?;
        let (path, is_dir) = (place.path(), kind == FileType::Directory);
        let holds_lock = |path: &Path| {
            let mut lock = path.as_os_str().to_owned();
            lock.push(".lock");
            self.is_own(lock.as_ref())
        };
        let is_abandoned = place.is_linked() && !place.dot_git().is_some_and(|it| exists(&it));
        let allowed = match place.kind() {
            Kind::Temp if !is_dir => return self.if_own(place),
            _ if place.owner == Owner::Task || is_abandoned => true,
            _ if is_dir => {
                is_listed(&rules().dirs, &place.name) && !is_listed(&rules().kept_dirs, &place.name)
            }
            Kind::Free | Kind::Lines => true,
            Kind::Shallow if holds_lock(&path) => {
                return self.check_shallow(place, b"").map(|()| Verdict::Allow);
            }
            Kind::Ref => place.name.starts_with("refs") && holds_lock(&path),
            Kind::Log => {
                let logged = place.name.iter().skip(1);
                holds_lock(&place.private.iter().chain(logged).collect::<std::path::PathBuf>())
            }
            Kind::Table => {
                let list = files::read(&path.with_file_name("tables.list"))?;
                let name = path.file_name().unwrap_or_default().as_encoded_bytes();
                !list.split(|byte| *byte == b'\n').any(|line| line.eq_ignore_ascii_case(name))
            }
            _ => false,
        };
        // Git tidies up by trying to remove each directory above a file.
        ensure(allowed, if is_dir { Refusal::Quiet(Errno::NOTEMPTY) } else { Refusal::NotListed })?;
        if place.kind() == Kind::Ref && !is_dir {
            self.remember(place)?;
        }
        Ok(Verdict::Allow)
    }

    fn rename(&mut self, from: &Place, to: &Place) -> Decision {
        self.open(from)?;
        self.open(to)?;
        ensure(from.common == to.common, Refusal::Quiet(Errno::XDEV))?;
        let source = from.path();
        match from.kind() {
            Kind::Free => {}
            Kind::Log if to.kind() == Kind::Log => {}
            Kind::Temp => drop(self.if_own(from)?),
            _ => return Err(Refusal::NotListed),
        }
        // The task must still be able to remove its file once that is a copy.
        let made = FileId::of(&source).and_then(|id| self.made.remove(&id));
        let decision = self.install(&source, to);
        self.replaced(&source);
        if let Some(made) = made {
            self.record(&source, made.thread);
        }
        decision
    }

    fn install(&mut self, source: &Path, to: &Place) -> Decision {
        let checked = match to.kind() {
            Kind::Never | Kind::Gitdir | Kind::Commondir => return Err(Refusal::NotListed),
            Kind::Temp if exists(&to.path()) => return self.if_own(to),
            Kind::Free | Kind::Log | Kind::Temp => return Ok(Verdict::Allow),
            Kind::Object | Kind::LfsObject | Kind::Pack | Kind::PackIndex | Kind::Table => {
                return self.add_object(source, to);
            }
            Kind::TableList => return self.check_tables(source, to).map(|()| Verdict::Allow),
            _ => self.check_content(to, files::read(source)?)?,
        };
        files::replace(source, checked.content.as_slice(), checked.modified)?;
        self.after = After::RemoveOnFailure(source.to_owned());
        Ok(Verdict::Allow)
    }

    /// What is installed at `place` when the task has written `content` for it.
    pub(super) fn check_content(
        &mut self,
        place: &Place,
        content: Vec<u8>,
    ) -> Result<files::Checked, Refusal> {
        match place.kind() {
            Kind::Config => return self.check_settings(place, &content).map(Into::into),
            Kind::Index => return self.check_index(place, content),
            Kind::Ref => self.check_ref(place, &content)?,
            Kind::PackedRefs => self.check_packed_refs(place, &content)?,
            Kind::Shallow => self.check_shallow(place, &content)?,
            _ => {
                if let Some(line) = rules().bad_line(&place.name, &content) {
                    return Err(Refusal::Line(String::from_utf8_lossy(line).into_owned()));
                }
            }
        }
        Ok(content.into())
    }
}
