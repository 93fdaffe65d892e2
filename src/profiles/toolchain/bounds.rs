//! What may become readable merely because a variable or a setting names it.

use std::path::{Path, PathBuf};

use super::profile::{Place, TOOLCHAINS};
use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::disk::has_no_dotdot;
use crate::host::Host;
use crate::paths::Within;
use crate::profiles::context::ProfileContext;

pub struct Bounds {
    /// No directory at or above one of these is shown.
    shared: Vec<PathBuf>,
    /// Nor is anything in one of these.
    closed: Vec<PathBuf>,
}

impl Bounds {
    pub fn on(host: &Host) -> Self {
        let expand = |place: &Place| place.on(host);
        let own = [&host.home, &host.state, &host.cache, &host.config].map(PathBuf::clone);
        let rules = &TOOLCHAINS.programs;
        Self {
            shared: rules.shared.iter().map(expand).chain(own).collect(),
            closed: rules.closed.iter().map(expand).collect(),
        }
    }
}

/// Makes a file or directory of CA certificates readable.
pub fn expose_certificates(ctx: &mut ProfileContext, path: &Path) {
    let origin = Origin::BuiltIn(BuiltIn::Certificates);
    if !is_closed(ctx, path) {
        ctx.out.certificates.push(path.to_owned());
    }
    if !is_system(path) && expose_file(ctx, path, origin.clone()).is_none() {
        expose_dir(ctx, path, origin);
    }
}

pub fn expose_file(ctx: &mut ProfileContext, path: &Path, origin: Origin) -> Option<PathBuf> {
    ctx.locate(path)
        .filter(|real| real.is_file() && !is_closed(ctx, real) && !is_closed(ctx, path))?;
    ctx.expose(path, origin)
}

pub fn expose_dir(ctx: &mut ProfileContext, path: &Path, origin: Origin) -> Option<PathBuf> {
    ctx.locate(path).filter(|real| may_show(ctx, real) && (real == path || may_show(ctx, path)))?;
    ctx.expose(path, origin)
}

/// Whether all of `dir` may be read, judging by its name.
pub fn may_show(ctx: &ProfileContext, dir: &Path) -> bool {
    let Bounds { shared, closed } = &ctx.bounds;
    let a_home = dir.parent() == Some(Path::new("/home")) || dir == Path::new("/home");
    let mut kept_out = shared.iter().chain(closed).map(PathBuf::as_path).chain([ctx.workspace]);
    !a_home && !kept_out.any(|path| path.is_within(dir)) && !is_closed(ctx, dir)
}

pub fn is_closed(ctx: &ProfileContext, path: &Path) -> bool {
    ctx.bounds.closed.iter().any(|closed| path.is_within(closed))
}

/// Whether every task can read `path` already.
pub fn is_system(path: &Path) -> bool {
    TOOLCHAINS.programs.system.iter().any(|dir| path.is_within(dir)) && has_no_dotdot(path)
}
