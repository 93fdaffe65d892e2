//! Turns the rules that match by name into rules for what exists. The broker needs only the names,
//! but hiding is the kernel's work, and only a path can be followed through its links.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::context::ProfileContext;
use super::walk::{self, Memory, Wanted};
use super::{Error, obeyed};
use crate::admit::policy::{
    Access, AccessKind, BuiltIn, Origin, PathRule, PathRules, Priority, builtin_names,
};
use crate::host::canonicalize_existing;
use crate::paths::Within;
use crate::pattern;

const PROTECTED: Origin = Origin::BuiltIn(BuiltIn::Protected);
const SECRETS: Origin = Origin::BuiltIn(BuiltIn::Secrets);

/// `shown` have the name of a secret, and are none. Call it after the profiles that expose paths.
pub fn add(ctx: &mut ProfileContext, shown: Vec<PathBuf>) -> Result<(), Error> {
    let mut rules = ctx.grants.paths.clone();
    *rules.names_mut() = ctx.scan.names.clone();
    rules.names_mut().show(shown);
    for dir in ctx.out.caches_inside.iter().filter(|dir| *dir != ctx.workspace) {
        rules.names_mut().exempt(dir);
    }
    ctx.out.at_risk.push(ctx.workspace.to_owned());
    for found in ctx.scan.found.clone() {
        let (path, names) = (ctx.workspace.join(&found.path), pattern::names(&found.path));
        if rules.hides(path.parent().unwrap_or(&path)) {
            continue;
        }
        restrict(ctx, &rules, &path);
        if builtin_names::hiding(&names).is_some() || builtin_names::is_template(&names) {
            ctx.out.at_risk.extend(path.parent().map(Path::to_owned));
        }
        if found.kind == FileType::Symlink {
            follow(ctx, &rules, &path, &names)?;
        }
        if found.kind != FileType::Directory {
            protect_scripts(ctx, &rules, &path, &names)?;
        } else if rules.hides(&path) {
            protect_scripts_beneath(ctx, &rules, &path)?;
        }
    }
    protect_each(ctx, &rules, obeyed::scripts_of_user(ctx.host, ctx.workspace));
    for dir in ctx.scan.closed.clone() {
        hide_closed(ctx, &ctx.workspace.join(dir));
    }
    outside(ctx, &rules)?;
    let hiding = rules.names().patterns().iter().filter(|it| it.rule.access == Access::Hide);
    ctx.out.at_risk.extend(hiding.map(|it| it.base.clone()));
    ctx.out.at_risk.sort_unstable();
    ctx.out.at_risk.dedup();
    ctx.out
        .at_risk
        .retain(|dir| rules.allows(dir, AccessKind::Read) && disk_has_dir(ctx.workspace, dir));
    ctx.out.names = rules.names().clone();
    Ok(())
}

fn disk_has_dir(workspace: &Path, dir: &Path) -> bool {
    dir == workspace || dir.symlink_metadata().is_ok_and(|it| it.is_dir())
}

/// Adds each rule that matches `path` and that no grant lifts.
fn restrict(ctx: &mut ProfileContext, rules: &PathRules, path: &Path) {
    rules.names().matching(&pattern::names(path), |it| {
        let holds = match it.rule.access {
            Access::Hide => rules.hides(path),
            _ => !rules.allows(path, AccessKind::Write),
        };
        if holds {
            ctx.out.rules.push(PathRule { path: path.to_owned(), ..it.rule.clone() });
        }
        if holds && it.rule.access == Access::Hide {
            ctx.out.at_risk.extend(path.parent().map(Path::to_owned));
        }
    });
}

/// The host obeys what a link in a protected directory leads to, and a link in place of `.github`
/// takes it to other workflows.
fn follow(
    ctx: &mut ProfileContext,
    rules: &PathRules,
    link: &Path,
    names: &[&[u8]],
) -> Result<(), Error> {
    let mut behind = vec![link.to_owned()];
    let inner =
        builtin_names::through(names).into_iter().filter_map(|it| it.written.split_once('/'));
    behind.extend(inner.filter(|(_, name)| !name.contains('*')).map(|(_, name)| link.join(name)));
    for path in behind {
        let covering = rules.names().covering(&path);
        let is_builtin = covering.iter().any(|(_, it)| it.builtin.is_some());
        if !is_builtin || rules.allows(&path, AccessKind::Write) {
            continue;
        }
        if path != link {
            restrict(ctx, rules, &path);
        } else if !ctx.workspace.is_within(canonicalize_existing(link)) {
            ctx.out.rules.push(PathRule::new(
                path.clone(),
                Access::Protect,
                Priority::Contract,
                PROTECTED,
            ));
        }
        protect_scripts_beneath(ctx, rules, &path)?;
    }
    Ok(())
}

/// For a link or a hidden directory, which the walk does not enter.
fn protect_scripts_beneath(
    ctx: &mut ProfileContext,
    rules: &PathRules,
    dir: &Path,
) -> Result<(), Error> {
    obeyed::settings_beneath(dir).try_for_each(|file| {
        let inside = file.strip_prefix(ctx.workspace).unwrap_or(&file);
        protect_scripts(ctx, rules, &file, &pattern::names(inside))
    })
}

/// If the path with these `names` is a settings file, protects the scripts that it has the host run.
fn protect_scripts(
    ctx: &mut ProfileContext,
    rules: &PathRules,
    file: &Path,
    names: &[&[u8]],
) -> Result<(), Error> {
    let project = obeyed::settings_depth(names).and_then(|depth| file.ancestors().nth(depth));
    let Some(project) = project else { return Ok(()) };
    let scripts = match obeyed::scripts(file, project, &ctx.host.home) {
        Ok(scripts) => scripts,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        // Nor can the host, which then runs nothing of it.
        Err(error) => {
            let file = file.display();
            ctx.out.notes.push(format!("no script that {file} names is protected: {error}"));
            return Ok(());
        }
    };
    protect_each(ctx, rules, scripts);
    Ok(())
}

fn protect_each(ctx: &mut ProfileContext, rules: &PathRules, scripts: Vec<PathBuf>) {
    for script in scripts {
        let Ok(inside) = script.strip_prefix(ctx.workspace) else { continue };
        // What a build or an install makes could not be made again.
        let is_output = builtin_names::is_exempt(&pattern::names(inside));
        let is_covered =
            || rules.names().covering(&script).iter().any(|(_, it)| it.builtin.is_some());
        if !is_output && !script.is_dir() && !is_covered() {
            ctx.out.protect(&script, Origin::BuiltIn(BuiltIn::Obeyed));
        }
    }
}

/// A secret in it could not be found, and its owner's task could open it again.
fn hide_closed(ctx: &mut ProfileContext, dir: &Path) {
    let is_ours = rustix::fs::lstat(dir).is_ok_and(|stat| stat.st_uid == ctx.host.uid);
    if is_ours || dir.join(".").exists() {
        ctx.out.hide(dir, SECRETS);
        ctx.out.notes.push(format!(
            "{} is hidden, as it cannot be searched for secrets; `chmod u+rx` it to show it",
            dir.display()
        ));
    }
}

/// Finds what patterns match outside the workspace.
fn outside(ctx: &mut ProfileContext, rules: &PathRules) -> Result<(), Error> {
    for pattern in rules.names().patterns() {
        if pattern.base.is_within(ctx.workspace) || !disk_has_dir(ctx.workspace, &pattern.base) {
            continue;
        }
        let granted = rules.all().iter().chain(&ctx.out.rules).filter(|it| it.access.grants());
        let visible: Vec<_> = granted.map(|it| canonicalize_existing(&it.path)).collect();
        // Of home, a task sees only what it is granted.
        let (workspace, home) = (ctx.workspace, &ctx.host.home);
        let is_seen = |dir: &Path| {
            dir != workspace
                && !["/proc", "/sys", "/dev"].iter().any(|skipped| dir == Path::new(skipped))
                && (!dir.is_within(home)
                    || visible.iter().any(|tree| dir.is_within(tree) || tree.is_within(dir)))
        };
        if !is_seen(&pattern.base) {
            continue;
        }
        let filter = |names: &[&[u8]], kind: FileType| {
            let path = || Path::new("/").join(OsStr::from_bytes(&names.join(&b'/')));
            let enter = kind != FileType::RegularFile && pattern.reaches_into(names);
            Wanted { report: pattern.matches(names), enter: enter && is_seen(&path()) }
        };
        let key = visible.iter().map(PathBuf::as_path).chain([ctx.workspace]);
        let key: Vec<_> = key.map(|path| path.as_os_str().as_bytes()).collect();
        let mut memory =
            Memory::load(&ctx.host.state, &pattern.base, &key, std::slice::from_ref(pattern));
        let walked = walk::walk(&pattern.base, &filter, &mut memory)?;
        if !ctx.dry {
            memory.save();
        }
        for found in walked.found {
            restrict(ctx, rules, &pattern.base.join(found.path));
        }
        for dir in walked.closed {
            hide_closed(ctx, &pattern.base.join(dir));
        }
    }
    Ok(())
}
