//! Hides `.env` and `.env.*` at the workspace root.

use std::ffi::OsStr;

use rustix::fs::FileType;

use super::context::ProfileContext;
use super::git::Repository;
use crate::admit::policy::BuiltIn;
use crate::admit::policy::{Origin, is_env_secret};

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::Secrets);

pub fn hide(ctx: &mut ProfileContext, repository: Option<&Repository>) {
    let workspace = ctx.workspace;
    let is_virtualenv = |name: &OsStr| workspace.join(name).join("pyvenv.cfg").is_file();
    let present = ctx.scan.root.iter().filter(|entry| is_env_secret(&entry.name));
    let present = present.filter(|e| e.kind != FileType::Directory || !is_virtualenv(&e.name));
    let mut names: Vec<&OsStr> = present.map(|entry| entry.name.as_os_str()).collect();
    names.retain(|name| !ctx.grants.unhides(&workspace.join(name)));

    if let Some(repository) = repository.filter(|_| !names.is_empty()) {
        repository.drop_tracked(&mut names);
    }
    if !ctx.scan.has(".env") && !ctx.grants.unhides(&workspace.join(".env")) {
        names.push(OsStr::new(".env"));
    }
    names.into_iter().for_each(|name| ctx.out.hide(&workspace.join(name), ORIGIN))
}
