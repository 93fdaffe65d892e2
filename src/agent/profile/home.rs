//! Fills the agent's directories at each start, and puts them in its home.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::FileType;
use serde_json::{Map, Value};

use super::credentials::Credential;
use super::data::AgentDir;
use super::{Agent, Copy};
use crate::admit::policy::{BuiltIn, Origin, absolute};
use crate::disk::{self, Dir};
use crate::egress::secrets::{MIN_BYTES, placeholder};
use crate::glob;
use crate::profiles::{Error, ProfileContext, Right, settings, store};

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::AgentProfile);
/// A program that is refused a host says only that it cannot find it.
const INSTRUCTIONS: &str = "You are running in a Pinfold sandbox. If a host cannot be reached, run \
    `pinfold session list`: it names each refused host, and the line to ask the user to type.\n";
/// How many entries of a directory are looked at for links.
const MAX_ENTRIES: usize = 256;

/// Each credential, and what the agent gets for it.
struct Placeholders<'a>(Vec<(&'a Credential, String)>);

impl Agent {
    pub fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        let placeholders = self.placeholders(ctx);
        self.set_variables(ctx, &placeholders);
        ctx.out.notes.extend(self.notes.clone());
        self.expose(ctx)?;
        let top = self.store.home();
        let filling = self.store.fill().map_err(Error::at(&top))?;
        for (index, (dir, real)) in self.profile.dirs.iter().zip(&self.dirs).enumerate() {
            let (at, kept) = (ctx.dirs.home.join(&dir.path), top.join(&dir.path));
            if ctx.is_granted(real) && ctx.dirs.home == ctx.host.home {
                continue;
            }
            let copies = self.copies.iter().filter(|copy| copy.dir == index);
            let places = [&*at, ctx.dirs.shown_at(&kept, &at)];
            let mut files = Vec::new();
            for copy in copies {
                let is_hidden = ctx.is_hidden(&copy.source);
                let tree = self.tree(copy, real, places, &placeholders).filter(|_| !is_hidden);
                let text = tree.map(|tree| settings::text(&tree, copy.name.as_ref()));
                files.push((copy, text.transpose().map_err(Error::at(&copy.source))?));
            }
            let mut fill = || {
                let opened = self.open(ctx, dir, filling.is_alone)?;
                for (copy, text) in &files {
                    self.put(ctx, &opened, copy, text.as_deref(), &at)?;
                }
                instruct(ctx, &opened, &dir.instructions, real)?;
                make_room(ctx, &opened, real, &at)
            };
            fill().map_err(Error::at(&kept))?;
            ctx.out.mount(&kept, &at, Right::Write, ORIGIN);
        }
        Ok(())
    }

    fn placeholders(&self, ctx: &ProfileContext) -> Placeholders<'_> {
        let each = self.credentials.iter().map(|(credential, secret)| {
            // One value may be brokered in one place, and withheld in another.
            let same = self.credentials.iter().filter(|(it, _)| it.value == credential.value);
            let mut names = secret.iter().chain(same.flat_map(|(_, name)| name));
            let brokered = names.find_map(|name| ctx.placeholders.variables.get(OsStr::new(name)));
            let shown = brokered.map(|it| it.to_string_lossy().into_owned());
            (credential, shown.unwrap_or_else(|| placeholder::useless(&credential.value)))
        });
        let mut all: Vec<_> = each.collect();
        all.sort_by_key(|(credential, _)| std::cmp::Reverse(credential.value.len()));
        Placeholders(all)
    }

    fn set_variables(&self, ctx: &mut ProfileContext, placeholders: &Placeholders) {
        for name in &self.carriers {
            ctx.out.variables.remove(OsStr::new(name));
        }
        // A variable may hold more than its credential, as a list of headers does.
        let variables =
            self.credentials.iter().filter(|(it, name)| it.is_variable && name.is_some());
        for name in variables.flat_map(|(it, _)| &it.keys) {
            if let Some(value) = ctx.host.variable(name).and_then(OsStr::to_str)
                && !ctx.grants.denied_env.contains(name)
            {
                ctx.out.set(name, placeholders.apply(value, false));
            }
        }
        for (name, value) in &self.profile.set {
            let Some(value) = value else {
                ctx.out.variables.remove(OsStr::new(name));
                continue;
            };
            // Without namespaces home moves at each start, and Codex keeps its transcripts' full paths.
            let in_home = value.strip_prefix("~/").map(|rest| {
                let (kept, at) = (self.store.home().join(rest), ctx.dirs.home.join(rest));
                let is_kept = self.profile.dirs.iter().any(|dir| dir.path == Path::new(rest));
                if is_kept { ctx.dirs.shown_at(&kept, &at).to_owned() } else { at }
            });
            ctx.out.set(name, in_home.unwrap_or_else(|| value.into()));
        }
    }

    /// Shows what the profile lists, and the scripts of the user's hooks and servers.
    fn expose(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        let home = &ctx.host.home;
        let mut paths: Vec<_> =
            self.profile.read.iter().map(|it| absolute(it, home, home)).collect();
        for (dir, real) in self.profile.dirs.iter().zip(&self.dirs) {
            paths.extend(dir.read.iter().map(|name| real.join(name)));
        }
        // An entry is often a link into a repository of dotfiles.
        let linked = paths.iter().flat_map(|dir| {
            let entries = disk::list_dir_best_effort(dir, MAX_ENTRIES).into_iter();
            entries.filter(|it| it.kind == FileType::Symlink).map(|it| dir.join(it.name))
        });
        paths.extend(linked.collect::<Vec<_>>());
        for script in self.scripts.iter().filter(|it| it.is_program) {
            if ctx.is_hidden(&script.path) {
                let why = format!(
                    "{} has the agent run it, but a rule hides it",
                    script.named_in.display()
                );
                return Err(Error::at(&script.path)(io::Error::other(why)));
            }
            paths.extend(script.loads.iter().chain([&script.path]).cloned());
            // Python lists a directory to import from it.
            let dir = script.path.parent().filter(|_| !script.loads.is_empty());
            ctx.out.listed.extend(dir.and_then(|dir| ctx.locate(dir)));
        }
        for path in paths.iter().filter(|path| path.exists()) {
            ctx.out.expose(path, ORIGIN);
        }
        Ok(())
    }

    /// The settings that the agent gets. `places` are the names that it may have for `real`.
    fn tree(
        &self,
        copy: &Copy,
        real: &Path,
        places: [&Path; 2],
        placeholders: &Placeholders,
    ) -> Option<Value> {
        let mut tree = copy.tree.clone();
        settings::walk(&mut tree, &mut |_, value| match value {
            Value::String(text) => *text = placeholders.apply(text, copy.is_from_inside),
            Value::Object(object) => add_moved_keys(object, real, places),
            _ => {}
        });
        if let Some(last) = self.store.last(&self.profile.dirs[copy.dir].path, &copy.name) {
            for path in &copy.file.remembered {
                settings::fill(&mut tree, &last, &path.split('.').collect::<Vec<_>>());
            }
        }
        for set in [&copy.file.set, &copy.file.sandbox.off].into_iter().filter(|it| !it.is_empty())
        {
            settings::merge(&mut tree, set);
        }
        (copy.exists || tree != Value::Object(Map::new())).then_some(tree)
    }

    /// With no other sandbox in it, all that is not to be kept goes first.
    fn open(&self, ctx: &ProfileContext, dir: &AgentDir, is_alone: bool) -> io::Result<Dir> {
        let top = Dir::open(&self.store.home())?.filled_for(ctx.identity);
        let opened = dir.path.iter().try_fold(top, |parent, name| parent.make(name))?;
        for entry in if is_alone { opened.entries()? } else { Vec::new() } {
            let path = self.store.home().join(&dir.path).join(&entry.name);
            let is_kept = dir.kept.iter().any(|it| glob::matches(it, entry.name.as_bytes()));
            match entry.kind {
                FileType::Directory | FileType::RegularFile if is_kept => {}
                FileType::Directory => store::remove_tree(&path)?,
                _ => opened.remove(&entry.name)?,
            }
        }
        Ok(opened)
    }

    fn put(
        &self,
        ctx: &mut ProfileContext,
        dir: &Dir,
        copy: &Copy,
        text: Option<&str>,
        at: &Path,
    ) -> io::Result<()> {
        if let Some(login) = &copy.adopted {
            self.store.adopt(&copy.name, login)?;
        }
        if let Some(text) = text {
            dir.put(&copy.name, text.as_bytes(), None)?;
        }
        if copy.file.login {
            self.store.set_copied(&copy.name, text.is_some())?;
        }
        if copy.file.beside && !ctx.is_granted(&copy.source) {
            ctx.out.link(&ctx.dirs.home.join(&copy.name), &at.join(&copy.name), ORIGIN);
        }
        Ok(())
    }
}

impl Placeholders<'_> {
    /// A value from inside could be any words of the user's rules, so it changes none of the user's text.
    fn apply(&self, text: &str, is_from_inside: bool) -> String {
        let known = self.0.iter().filter(|(it, _)| it.is_from_inside == is_from_inside);
        known.fold(text.to_owned(), |text, (Credential { value: real, .. }, shown)| {
            // Claude Code knows an approved key by its end.
            match shown.get(real.len().saturating_sub(text.len())..) {
                Some(end) if text.len() >= MIN_BYTES && real.ends_with(&text) => end.to_owned(),
                _ => text.replace(real, shown),
            }
        })
    }
}

/// Codex trusts a hook by the path of its file, which may be another inside.
fn add_moved_keys(object: &mut Map<String, Value>, real: &Path, places: [&Path; 2]) {
    let moved = object.iter().flat_map(|(key, value)| {
        let rest = Path::new(key).strip_prefix(real).into_iter();
        rest.flat_map(|rest| places.map(|it| (it.join(rest).display().to_string(), value.clone())))
    });
    object.extend(moved.collect::<Vec<_>>());
}

/// Adds [`INSTRUCTIONS`] to each of the user's files with these `names`, or else makes the first.
fn instruct(ctx: &ProfileContext, dir: &Dir, names: &[String], real: &Path) -> io::Result<()> {
    for (index, name) in names.iter().enumerate().filter(|(_, it)| !ctx.is_granted(&real.join(it)))
    {
        let users = ctx.read(&real.join(name)).map(|(_, text)| text).transpose()?;
        if users.is_some() || index == 0 {
            let text = format!("{}\n{INSTRUCTIONS}", users.unwrap_or_default());
            dir.put(name, text.as_bytes(), None)?;
        }
    }
    Ok(())
}

/// Gives each path that the sandbox shows of the user's `real` directory its place in `dir`, which
/// the agent finds at `at`: something to mount it on, or a link to where it is.
fn make_room(ctx: &ProfileContext, dir: &Dir, real: &Path, at: &Path) -> io::Result<()> {
    let rules = ctx.out.rules.iter().chain(ctx.grants.paths.all());
    let mut shown: Vec<_> = rules.filter(|it| it.access.grants()).map(|it| &it.path).collect();
    shown.sort();
    shown.dedup_by(|later, earlier| later.starts_with(earlier));
    for path in shown {
        let Ok(inside) = path.strip_prefix(real) else { continue };
        let target = if ctx.is_granted(path) { path.canonicalize().ok() } else { ctx.locate(path) };
        let (Some(target), Some(name)) = (target, inside.file_name()) else { continue };
        let mut above = inside.parent().into_iter().flatten();
        let parent = above.try_fold(dir.child(".")?, |parent, name| parent.make(name))?;
        let made = if target != at.join(inside) {
            parent.link(name, &target)
        } else if target.is_dir() {
            parent.make(name).map(drop)
        } else {
            parent.create(name).map(drop)
        };
        match made {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made?,
        }
    }
    Ok(())
}
