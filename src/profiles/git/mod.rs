//! Makes git work inside, and keeps what git obeys out of a task's reach. This reads git's files
//! itself and never runs git, which would obey them.

mod config;
mod edit;
mod guard;
mod index;
mod repository;
mod settings;
mod user;

use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub use config::{Config, Setting};
pub use index::{Entry, Hash, Index, MAX_INDEX_BYTES, Marks};
pub use repository::{Repository, named_in};
pub(super) use settings::clean;

use super::context::ProfileContext;
use crate::admit::policy::AccessKind::Write;
use crate::admit::policy::{BuiltIn, Origin};
use crate::contract::Git;
use crate::profiles::Error;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub(super) struct Rules {
    user_settings: Vec<&'static str>,
    commands: Vec<&'static str>,
    overrides: Vec<&'static str>,
    /// The supervisor's part.
    #[serde(rename = "guard")]
    _guard: IgnoredAny,
}

pub(super) static RULES: LazyLock<Rules> = builtin!("git");

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::Git);

pub(super) fn add(ctx: &mut ProfileContext, repository: Option<Repository>) -> Result<(), Error> {
    let users = user::add(ctx)?;
    guard::nested(ctx, &users)?;
    settings::watch_future(ctx);
    let Some(mut repository) = repository else { return Ok(()) };
    if !repository.common.starts_with(ctx.workspace) {
        ctx.expose(&repository.common, ORIGIN);
    }
    let all = guard::repository(ctx, &repository, &users)?;
    settings::watch(ctx, &repository);
    show_the_way_down(ctx, &repository);
    // A workspace is made of several mounts.
    ctx.out.set("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    override_settings(ctx, &repository);
    repository.signs = all.is_true("commit", "gpgsign");
    repository.remotes = all.remotes();
    ctx.out.repository = Some(repository);
    Ok(())
}

/// Shows what git reads in the directories between the top of the working tree and the workspace.
fn show_the_way_down(ctx: &mut ProfileContext, repository: &Repository) {
    let (workspace, top) = (ctx.workspace, &repository.top);
    if workspace == top {
        return;
    }
    let dirs = workspace.ancestors().skip(1).take_while(|at| at.starts_with(top));
    let files = dirs.flat_map(|at| [".gitignore", ".gitattributes"].map(|name| at.join(name)));
    for path in files.chain([top.join(".git")]) {
        if path.symlink_metadata().is_ok_and(|it| it.is_file()) {
            ctx.expose(&path, ORIGIN);
        }
    }
    // Git finds new files by listing directories from the top.
    ctx.out.listed.push(top.clone());
}

/// The variable beats every file of settings.
fn override_settings(ctx: &mut ProfileContext, repository: &Repository) {
    let settings = if ctx.grants.git == Git::Commit {
        RULES.overrides.join("' '")
    } else if repository.common.join("lfs").exists()
        && !ctx.grants.paths.allows(&repository.common, Write)
    {
        // LFS stores each file that `git status` looks at. Only this repository's go elsewhere.
        let [file, storage] =
            ["lfs.conf", "lfs"].map(|it| ctx.dirs.home.join(".config/git").join(it));
        let value = Some(storage.to_string_lossy().into_owned());
        let setting =
            Setting { section: "lfs".into(), subsection: None, key: "storage".into(), value };
        ctx.out.file(&file, format!("{}{}", setting.heading(), setting.line()), ORIGIN);
        let pattern =
            repository.private.to_string_lossy().replace(['\'', '=', '[', '\\', '!'], "?");
        let file = file.to_string_lossy().replace('\'', "'\\''");
        format!("includeif.gitdir:{pattern}.path={file}")
    } else {
        return;
    };
    ctx.out.set("GIT_CONFIG_PARAMETERS", format!("'{settings}'"));
}
