//! Makes git work inside, and keeps what git obeys out of a task's reach. The supervisor reads
//! git's files itself and never runs git, which would obey them.

mod config;
mod copy_back;
mod guard;
mod hook;
mod in_place;
mod index;
mod mirror;
mod repository;
mod settings;
mod sweep;
mod user;

use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;

use serde::Deserialize;

pub use index::{Hash, Index};
pub use mirror::Mirror;
pub use repository::Repository;

use super::context::ProfileContext;
use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::profiles::Error;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Rules {
    user_settings: Vec<&'static str>,
    holders: Vec<&'static str>,
    writing_commands: Vec<&'static str>,
    written: Vec<&'static str>,
    read: Vec<&'static str>,
    in_progress: Vec<&'static str>,
    autostashes: Vec<&'static str>,
    hooks: Vec<&'static str>,
    overrides: String,
}

static RULES: LazyLock<Rules> = builtin!("git");

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::Git);

pub fn often_holds_repositories(dir: &OsStr) -> bool {
    RULES.holders.iter().any(|holder| dir == *holder)
}

fn with_overrides(config: &config::Config) -> String {
    format!("{config}{}", RULES.overrides)
}

/// What to tell the user whose `argv` failed while the repository was read-only.
pub fn hint(argv: &[OsString]) -> Option<String> {
    let line = argv.join(OsStr::new(" "));
    let words: Vec<_> = line.to_str()?.split([' ', '\n', ';', '&', '(']).collect();
    let writes = |pair: &[&str]| pair[0] == "git" && RULES.writing_commands.contains(&pair[1]);
    let hint =
        "The repository is read-only. To change it, grant `git: commit` (or `--git commit`).";
    words.windows(2).any(writes).then(|| hint.into())
}

pub fn add(
    ctx: &mut ProfileContext,
    repository: Option<&Repository>,
) -> Result<Option<Mirror>, Error> {
    let hooks = user::add(ctx)?;
    guard::nested(ctx, &hooks)?;
    let Some(repository) = repository else { return Ok(None) };
    let mirror = Mirror::add(ctx, repository)?;
    if mirror.is_none() && !repository.common.starts_with(ctx.workspace) {
        ctx.expose(&repository.common, ORIGIN);
    }
    guard::repository(ctx, repository, &hooks, mirror.is_some() && !in_place::applies(ctx))?;
    Ok(mirror)
}
