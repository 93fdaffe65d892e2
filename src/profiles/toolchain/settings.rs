//! Brings tools' settings files in without their credentials.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::bounds::is_system;
use super::profile::{Place, Settings};
use super::{Use, expose_certificates};
use crate::admit::policy::Origin;
use crate::disk;
use crate::profiles::context::ProfileContext;
use crate::profiles::redact::{Owner, Redactor};

/// Lines to put at the end of a settings file.
pub type Added = BTreeMap<Place, String>;

pub fn add(ctx: &mut ProfileContext, uses: &[Use], added: &Added) {
    let workspace = ctx.workspace;
    for used in uses {
        for file in &used.profile.settings {
            copy_to_home(ctx, file, added.get(&file.path), used.origin());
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
        for file in &used.profile.workspace_settings {
            if !ctx.scan.has(file.path.0) {
                continue;
            }
            // The task reads through a link, so what it leads to is what must be clean.
            let path = workspace.join(file.path.0);
            let real = path.canonicalize().ok().filter(|real| real.starts_with(workspace));
            if let Some(real) = real.filter(|real| real.is_file() && !ctx.is_granted(&path)) {
                let text = disk::read_text(&real);
                let clean = Clean::of(real, text, file, Owner::Project);
                // With the link gone, the next run would not know the file for what it is.
                if clean.path != path && (clean.changed || clean.text.is_err()) {
                    ctx.out.protect(&path, used.origin());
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
    }
}

/// Covers a settings file of an installation, which is readable where it is.
pub fn cover_visible(ctx: &mut ProfileContext, prefix: &Path, file: &Settings, origin: Origin) {
    let clean = Clean::users(ctx, &prefix.join(file.path.0), file);
    if let Some(clean) = clean {
        clean.cover(ctx, origin);
    }
}

fn copy_to_home(ctx: &mut ProfileContext, file: &Settings, added: Option<&String>, origin: Origin) {
    let clean = Clean::users(ctx, &file.path.on(ctx.host), file);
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
    certificates: Vec<String>,
}

impl Clean {
    fn users(ctx: &ProfileContext, path: &Path, file: &Settings) -> Option<Self> {
        let (real, text) = ctx.read(path).filter(|_| !ctx.is_granted(path))?;
        Some(Self::of(real, text, file, Owner::User(&ctx.out.variables)))
    }

    fn of(path: PathBuf, text: io::Result<String>, file: &Settings, owner: Owner) -> Self {
        let mut redactor = Redactor::new(owner);
        redactor.only = &file.only;
        let text = text.map_err(|error| error.to_string());
        let text = text.and_then(|text| Ok(redactor.clean(file.format, &text)?));
        // A project's file must not choose what becomes readable.
        let certificates = if let Owner::User(_) = owner { redactor.certificates } else { vec![] };
        Self { path, text, changed: redactor.changed, certificates }
    }

    /// Shows the certificates that it names, or says why it is left out.
    fn account(&self, ctx: &mut ProfileContext) {
        for named in &self.certificates {
            expose_certificates(ctx, &ctx.user_path(named));
        }
        if let Err(why) = &self.text {
            let path = self.path.display();
            ctx.out.notes.push(format!("{path} was left out, as it may hold credentials: {why}"));
        }
    }

    /// Puts the clean text over the file itself, when they differ.
    fn cover(self, ctx: &mut ProfileContext, origin: Origin) {
        self.account(ctx);
        match self.text {
            Ok(text) if self.changed => ctx.out.file(&self.path, text, origin),
            Ok(_) => {}
            Err(_) => ctx.out.hide(&self.path, origin),
        }
    }
}
