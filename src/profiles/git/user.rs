//! The user's and the machine's git settings.

use std::path::{Path, PathBuf};

use super::config::{Config, Setting};
use super::guard::protect;
use super::settings::{self, MAX_FILES, Sight};
use super::{ORIGIN, RULES};
use crate::disk;
use crate::glob::matches_any;
use crate::host::canonicalize_existing;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;
use crate::profiles::redact::{Owner, Redactor};
use crate::profiles::toolchain::{expose_certificates, expose_dir, expose_file};

/// Brings the settings in, and returns all that the files hold.
pub fn add(ctx: &mut ProfileContext) -> Result<Config, Error> {
    let host = ctx.host;
    let chosen = |name| host.variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let dir = chosen("XDG_CONFIG_HOME").unwrap_or_else(|| host.home.join(".config")).join("git");
    let global = chosen("GIT_CONFIG_GLOBAL").unwrap_or_else(|| host.home.join(".gitconfig"));
    let brought = ctx.dirs.home.join(".config/git");

    let mut pending = vec![(global, ctx.dirs.home.join(".gitconfig"))];
    pending.push(("/etc/gitconfig".into(), "/etc/gitconfig".into()));
    if dir.exists() {
        pending.push((dir.join("config"), brought.join("config")));
        for name in ["ignore", "attributes"] {
            copy(ctx, &dir.join(name), &brought.join(name));
        }
    }

    let (mut all, workspace) = (Config::default(), ctx.workspace);
    for round in 0.. {
        let Some((path, inside)) = pending.pop() else { break };
        if round == MAX_FILES {
            return Err(Error::TooMany { path, most: MAX_FILES, what: "included files" });
        }
        let target = canonicalize_existing(&path);
        if path.starts_with(workspace) || target.starts_with(workspace) {
            protect(ctx, &path);
            let shows = &|path: &Path| path.starts_with(workspace);
            let sight = Sight { top: workspace, shows, follows_out: false };
            let file = Some((target, None)).filter(|(file, _)| shows(file) && file.is_file());
            all.settings.extend(settings::guard(ctx, file.into_iter().collect(), &sight)?);
            continue;
        }
        let Some(file) = ctx.locate(&path).filter(|file| file.is_file()) else { continue };
        let mut config = Config::read(&file)?;
        all.settings.extend(config.settings.iter().cloned());
        // Each included file is brought in under a name of its own, wherever it was.
        config.rewrite_includes(|name| {
            let copy = brought.join(format!("included-{round}-{}", pending.len()));
            pending.push((path.with_file_name("").join(ctx.user_path(name)), copy.clone()));
            Some(copy.to_string_lossy().into_owned())
        });
        if !ctx.is_granted(&inside) {
            bring(ctx, config, &inside, &brought);
        }
    }
    Ok(all)
}

fn bring(ctx: &mut ProfileContext, mut config: Config, inside: &Path, brought: &Path) {
    // The machine's own file is readable as it is, and costs a mount only if it must change.
    let in_home = inside.starts_with(&ctx.dirs.home);
    config
        .settings
        .retain(|it| !in_home || matches_any(&RULES.user_settings, it.name().as_bytes()));
    let mut redactor = Redactor::new(Owner::User(&ctx.out.variables));
    config.clean(&mut redactor);
    let changed = redactor.changed || config.damaged;
    for named in redactor.certificates {
        expose_certificates(ctx, &ctx.user_path(&named));
    }
    // Home may have another path inside, so nothing may be named by `~`.
    for Setting { section, subsection, key, value } in &mut config.settings {
        if let Some(condition) = subsection.as_mut().filter(|_| section == "includeif") {
            *condition = condition.replacen(":~/", &format!(":{}/", ctx.host.home.display()), 1);
        }
        if section == "core"
            && key == "hookspath"
            && let Some(name) = value
        {
            let dir = ctx.user_path(name);
            expose_hooks(ctx, &dir);
            *name = dir.to_string_lossy().into_owned();
        }
        let lists_patterns =
            section == "core" && (key == "excludesfile" || key == "attributesfile");
        if let Some(name) = value.as_mut().filter(|_| in_home && lists_patterns) {
            copy(ctx, &ctx.user_path(name), &brought.join(&key));
            *name = brought.join(key).to_string_lossy().into_owned();
        }
    }
    if in_home || changed {
        ctx.out.file(inside, config.to_string(), ORIGIN);
    } else {
        // Root is granted /etc by entry, and git stops at a file that it can see but not read.
        ctx.expose(inside, ORIGIN);
    }
}

/// The user's own hooks run too, such as one that looks for secrets.
fn expose_hooks(ctx: &mut ProfileContext, dir: &Path) {
    if !dir.is_absolute() || expose_dir(ctx, dir, ORIGIN).is_none() {
        return;
    }
    for entry in disk::list_dir_best_effort(&canonicalize_existing(dir), usize::MAX) {
        if entry.kind.is_symlink() {
            expose_file(ctx, &dir.join(entry.name), ORIGIN);
        }
    }
}

/// Copies a list of patterns, which costs less than a mount.
fn copy(ctx: &mut ProfileContext, path: &Path, inside: &Path) {
    if let Some((_, Ok(text))) = ctx.read(path) {
        ctx.out.file(inside, text, ORIGIN);
    }
}
