//! Brings tools' settings files in without their credentials.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::bounds::{expose_file, is_system};
use super::profile::{Place, Profile, Settings, TOOLCHAINS};
use super::{Use, expose_certificates};
use crate::admit::policy::{AccessKind, BuiltIn, Origin};
use crate::disk;
use crate::profiles::context::ProfileContext;
use crate::profiles::redact::{Owner, Redactor};
use crate::profiles::roots;

/// Lines to put at the end of a settings file.
pub type Added = BTreeMap<Place, String>;

pub fn add(ctx: &mut ProfileContext, uses: &[Use], added: &Added) {
    for found in ctx.scan.found.clone() {
        let name = found.path.file_name().unwrap_or_default();
        if let Some(cleaner) = Cleaner::for_name(name.as_bytes()) {
            cover_in_workspace(ctx, &ctx.workspace.join(&found.path), cleaner);
        }
    }
    // First, since a copy in home takes the place of one of these.
    for used in uses.iter().filter(|used| used.marked) {
        add_above(ctx, *used);
        for file in &used.profile.root_settings {
            let cleaner = Cleaner::Toolchain { file, toolchain: used.profile.name };
            cover_in_workspace(ctx, &ctx.workspace.join(file.path.0), cleaner);
        }
    }
    for used in uses.iter().filter(|used| used.is_active()) {
        let noted = ctx.out.notes.len();
        for file in &used.profile.settings {
            copy_to_home(ctx, file, added.get(&file.path), *used);
        }
        for file in &used.profile.system_settings {
            if let Some(clean) = Clean::users(ctx, Path::new(file.path.0), file) {
                // Root's tasks are shown /etc entry by entry.
                if !is_system(&clean.path) && ctx.host.uid == 0 {
                    ctx.expose(Path::new(file.path.0), used.origin());
                }
                clean.cover(ctx, used.origin());
            }
        }
        // Where a variable moves them, they may be in a directory that every task reads.
        for place in used.profile.private.iter().filter(|p| p.moved_by(ctx.host).is_some()) {
            let path = place.on(ctx.host);
            if path.exists() && !ctx.is_granted(&path) {
                ctx.out.hide(&path, used.origin());
            }
        }
        if used.marked {
            // The project's own tool will not behave as it does outside, even if the task succeeds.
            let left_out = ctx.out.notes.split_off(noted);
            ctx.out.warnings.extend(left_out);
            used.profile.left_out.iter().for_each(|place| warn_of(ctx, *place));
        }
    }
}

/// Tools look for a version and for settings in every directory above the project.
fn add_above(ctx: &mut ProfileContext, used: Use) {
    let Profile { choices_above, settings_above, .. } = used.profile;
    if choices_above.is_empty() && settings_above.is_empty() {
        return;
    }
    for dir in ctx.workspace.ancestors().skip(1) {
        // Another user may have left a link in a directory such as /tmp.
        for path in choices_above.iter().map(|name| dir.join(name)) {
            if disk::has_no_symlinks(&path).is_ok_and(|plain| plain) {
                expose_file(ctx, &path, used.origin());
            }
        }
        for file in settings_above {
            let path = dir.join(file.path.0);
            let Some(clean) = Clean::users(ctx, &path, file) else { continue };
            if clean.path != path && dir != ctx.host.home {
                continue;
            }
            // Where nothing can be mounted, a copy makes every read of the task's slower.
            if !clean.changed && clean.text.is_ok() && ctx.dirs.home != ctx.host.home {
                expose_file(ctx, &path, used.origin());
            } else if let Ok(text) = clean.text {
                let at = ctx.dirs.shown_at(&clean.path, &path);
                ctx.out.file(at, text, used.origin());
            } else {
                clean.account(ctx);
            }
        }
    }
}

/// Settings that are a program, or that lie in the workspace and are hidden, cannot be cleaned.
fn warn_of(ctx: &mut ProfileContext, place: Place) {
    let path = ctx.workspace.join(place.on(ctx.host));
    let is_there = || match path.read_dir() {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => path.exists(),
    };
    if is_there() && !ctx.grants.paths.allows(&path, AccessKind::Read) {
        let fix = "for its versions and settings to count, grant it under `read`";
        ctx.out.warnings.push(left_out(&path, fix));
    }
}

/// Takes the credentials out of one kind of settings file that a project may have, at any depth.
#[derive(Clone, Copy)]
pub enum Cleaner {
    Toolchain { file: &'static Settings, toolchain: &'static str },
    Git,
}

/// What a task gets of a settings file.
#[derive(Debug, PartialEq, Eq)]
pub enum Cleaned {
    /// The text as it was read, which holds no credential.
    Same(String),
    Copy(String),
    /// Nothing, for this reason.
    Hidden(String),
}

impl Cleaner {
    pub fn for_name(name: &[u8]) -> Option<Self> {
        TOOLCHAINS.profiles.iter().find_map(|profile| {
            let file = profile.workspace_settings.iter().find(|it| it.path.0.as_bytes() == name)?;
            Some(Self::Toolchain { file, toolchain: profile.name })
        })
    }

    /// `path` holds no symlink.
    pub fn clean(self, path: &Path) -> Cleaned {
        let Self::Toolchain { file, .. } = self else { return crate::profiles::git::clean(path) };
        let clean = Clean::of(path.into(), disk::read_text(path), file, Owner::Project);
        match clean.text {
            Ok(text) if clean.changed => Cleaned::Copy(text),
            Ok(text) => Cleaned::Same(text),
            Err(why) => Cleaned::Hidden(why),
        }
    }
}

impl fmt::Debug for Cleaner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Toolchain { file, .. } = self { file.path.0 } else { "git" })
    }
}

fn cover_in_workspace(ctx: &mut ProfileContext, path: &Path, cleaner: Cleaner) {
    let Cleaner::Toolchain { toolchain, .. } = cleaner else { return };
    // The task reads through a link, so what it leads to is what must be clean.
    let Ok(real) = path.canonicalize() else { return };
    if !real.starts_with(ctx.workspace)
        || !real.is_file()
        || ctx.is_granted(path)
        || ctx.is_hidden(&real)
    {
        return;
    }
    let origin = Origin::BuiltIn(BuiltIn::Toolchain(toolchain));
    ctx.out.at_risk.extend(real.parent().map(Path::to_owned));
    ctx.out.cleaned.push((real.clone(), cleaner));
    match cleaner.clean(&real) {
        Cleaned::Same(_) => return,
        Cleaned::Copy(text) => ctx.out.file(&real, text, origin.clone()),
        Cleaned::Hidden(why) => {
            ctx.out.notes.push(left_out(&real, &why));
            ctx.out.hide(&real, origin.clone());
        }
    }
    // Under another name, or with its link gone, the next run would not know it for what it is.
    ctx.out.protect(path, origin);
}

fn left_out(path: &Path, why: &str) -> String {
    format!("{} was left out, as it may hold credentials: {why}", path.display())
}

/// Covers a settings file of an installation, which is readable where it is.
pub fn cover_visible(ctx: &mut ProfileContext, prefix: &Path, file: &Settings, origin: Origin) {
    let clean = Clean::users(ctx, &prefix.join(file.path.0), file);
    if let Some(clean) = clean {
        clean.cover(ctx, origin);
    }
}

fn copy_to_home(ctx: &mut ProfileContext, file: &Settings, added: Option<&String>, used: Use) {
    let (clean, origin) = (Clean::users(ctx, &file.path.on(ctx.host), file), used.origin());
    // What a task installs may then differ from what the same command installs outside.
    if let Some(Clean { path, unknown, .. }) = &clean
        && used.named
        && !unknown.is_empty()
    {
        let what = format!("{} in {}", unknown.join(", "), path.display());
        let fix = "move it into the project, or grant the file under `read`";
        ctx.out.warnings.push(format!("left out, as not known to be harmless: {what}; {fix}"));
    }
    let moved = file.path.moved_by(ctx.host).is_some();
    if clean.is_none() && added.is_none() && !moved {
        return;
    }
    let Some(inside) = ctx.inside(file.path) else { return };
    let text = clean.as_ref().and_then(|clean| clean.text.as_deref().ok());
    let parts: Vec<_> = text.into_iter().chain(added.map(String::as_str)).collect();
    if !parts.is_empty() {
        ctx.out.file(&inside, parts.join("\n"), origin.clone());
    }
    match clean {
        Some(clean) if moved && clean.path != inside => clean.cover(ctx, origin),
        Some(clean) => clean.account(ctx),
        None => {}
    }
}

/// A settings file after cleaning.
struct Clean {
    path: PathBuf,
    /// The error says why its credentials could not be told from the rest.
    text: Result<String, String>,
    changed: bool,
    /// It differs, if only in naming the run's own roots.
    redirected: bool,
    certificates: Vec<String>,
    unknown: Vec<String>,
}

impl Clean {
    fn users(ctx: &ProfileContext, path: &Path, file: &Settings) -> Option<Self> {
        let (real, text) = ctx.read(path).filter(|_| !ctx.is_granted(path))?;
        let clean = Self::of(real, text, file, Owner::User(&ctx.out.variables));
        match clean
            .text
            .as_ref()
            .ok()
            .and_then(|text| roots::redirect(ctx, text, &clean.certificates))
        {
            Some(text) => Some(Self { text: Ok(text), redirected: true, ..clean }),
            None => Some(clean),
        }
    }

    fn of(path: PathBuf, text: io::Result<String>, file: &Settings, owner: Owner) -> Self {
        let mut redactor = Redactor::new(owner);
        redactor.only = &file.only;
        redactor.only_harmless = matches!(owner, Owner::User(_));
        let text = text.map_err(|error| error.to_string());
        let text = text.and_then(|text| Ok(redactor.clean(file.format, &text)?));
        // A project's file must not choose what becomes readable.
        let Redactor { changed, unknown, certificates, .. } = redactor;
        let certificates = if let Owner::User(_) = owner { certificates } else { vec![] };
        Self { path, text, changed, redirected: false, certificates, unknown }
    }

    /// Shows the certificates that it names, or says why it is left out.
    fn account(&self, ctx: &mut ProfileContext) {
        for named in &self.certificates {
            expose_certificates(ctx, &ctx.user_path(named));
        }
        if let Err(why) = &self.text {
            ctx.out.notes.push(left_out(&self.path, why));
        }
    }

    /// Puts the clean text over the file itself, when they differ.
    fn cover(self, ctx: &mut ProfileContext, origin: Origin) {
        self.account(ctx);
        match self.text {
            Ok(text) if self.changed => ctx.out.file(&self.path, text, origin),
            Ok(text) if self.redirected => ctx.out.file(&self.path, text, roots::ORIGIN),
            Ok(_) => {}
            Err(_) => ctx.out.hide(&self.path, origin),
        }
    }
}
