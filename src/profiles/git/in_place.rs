//! A mirror with no mounts: links lead to the real parts, and a launcher points git at it.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::config::Config;
use super::{Mirror, ORIGIN, Repository};
use crate::admit::gate::quoted;
use crate::disk::{self, Dir};
use crate::profiles::context::ProfileContext;
use crate::profiles::redact::{Owner, Redactor};

const LAUNCHERS: &str = "launchers";

pub fn applies(ctx: &ProfileContext) -> bool {
    ctx.dirs.shown_at(ctx.workspace, "".as_ref()) == ctx.workspace
}

/// Whether git would stop at a configuration file that is closed to the task. With mounts, such a
/// file is replaced or absent.
pub fn is_stuck(ctx: &ProfileContext, repository: &Repository) -> bool {
    let config = &repository.config;
    let mut redactor = Redactor::new(Owner::Project);
    config.clone().clean(&mut redactor);
    (redactor.changed && !ctx.is_granted(&repository.common.join("config")))
        || config.includes().any(|name| included(ctx, repository, name).is_none())
}

/// Where an included file is, if the task can read it.
fn included(ctx: &ProfileContext, repository: &Repository, name: &str) -> Option<String> {
    let path = crate::host::canonicalize_existing(&repository.common.join(ctx.user_path(name)));
    repository.shows(ctx.workspace, &path).then(|| path.to_string_lossy().into_owned())
}

impl Mirror {
    pub(super) fn link_up(
        &self,
        ctx: &mut ProfileContext,
        repository: &Repository,
        mut config: Config,
    ) -> io::Result<()> {
        let dir = self.store.data()?;
        config.rewrite_includes(|name| included(ctx, repository, name));
        dir.put("config", super::with_overrides(&config).as_bytes(), None)?;
        if let Ok(packed) = disk::open(&self.common.join("packed-refs")) {
            dir.put("packed-refs", packed, None)?;
        }
        // Git needs these names to replace the two files, which would only change the copies.
        dir.make("config.lock")?;
        dir.make("packed-refs.new")?;
        if self.commits {
            // Nothing can be made directly beside the protected `objects/info`.
            let objects = Dir::open(&self.common.join("objects"))?.filled_for(self.identity);
            (0..=u8::MAX).try_for_each(|byte| objects.make(format!("{byte:02x}")).map(drop))?;
        }
        self.install_launcher(ctx, &dir, &repository.top)?;
        ctx.expose(&self.common, ORIGIN);
        Ok(())
    }

    fn install_launcher(&self, ctx: &mut ProfileContext, data: &Dir, top: &Path) -> io::Result<()> {
        let word = |path: &Path| {
            path.to_str()
                .map(|path| quoted([path]))
                .ok_or(io::Error::other("its path is not UTF-8"))
        };
        let mirror = self.store.data_path().join(&self.private);
        let paths = format!("top={} mirror={}", word(top)?, word(&mirror)?);
        data.make(LAUNCHERS)?
            .script("git", &include_str!("launcher.sh").replace("#PATHS", &paths))?;

        let mut path = OsString::from(self.store.data_path().join(LAUNCHERS));
        path.push(":");
        path.extend(ctx.out.variables.remove(&OsString::from("PATH")));
        ctx.out.set("PATH", path);
        Ok(())
    }
}
