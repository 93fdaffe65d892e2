//! Follows the symlinks in a sandbox's rules, so that each rule is about the file that it names.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::admit::policy::{Access, AccessKind, BuiltIn, Granted, Origin, PathRule, Priority};
use crate::host::Host;
use crate::paths::Within;
use crate::profiles::{Error, Mount, MountKind, ProfileContext, Right};
use crate::resolve::{Found, Link, Walk};
use crate::sandbox::shadow;

/// Rules whose paths hold no symlink, with what it took to get there.
#[derive(Default)]
pub struct Resolved {
    pub rules: Vec<PathRule>,
    /// The links on the way to what is granted.
    pub links: Vec<Mount>,
    /// The granted sockets and devices.
    pub sockets_and_devices: Vec<Mount>,
}

impl Resolved {
    /// Whether a rule grants `path` or a directory above it.
    pub fn grants(&self, path: &Path) -> bool {
        self.rules.iter().any(|rule| rule.access.grants() && path.is_within(&rule.path))
    }

    /// The task's own grants and restrictions, and Pinfold's own directories.
    pub fn of_grants(ctx: &ProfileContext) -> Result<Self, Error> {
        let (mut this, grants, host) = (Self::default(), ctx.grants, ctx.host);
        grants.paths.all().iter().try_for_each(|rule| this.add(ctx, rule))?;
        for socket in &grants.sockets {
            this.node(ctx, socket, Right::Socket)?;
        }
        for device in &grants.devices {
            this.node(ctx, device, Right::Device)?;
        }
        // These paths hold no links, so only a grant that overlaps one can expose it.
        let overlaps = |dir: &Path| {
            let mut granted = this.rules.iter().filter(|rule| rule.access.grants());
            granted.any(|rule| rule.path.is_within(dir) || dir.is_within(&rule.path))
        };
        let skeletons = shadow::places(host).skip(1).filter(|dir| overlaps(dir) && dir.exists());
        let hidden = [host.state.clone()].into_iter().chain(skeletons);
        let protected = [&host.config, &host.cache, Path::new(Host::SYSTEM_CONFIG)];
        let protected = protected.into_iter().filter(|dir| overlaps(dir));
        let own: Vec<_> = (hidden.map(|dir| (dir, Access::Hide)))
            .chain(protected.map(|dir| (dir.to_owned(), Access::Protect)))
            .collect();
        for (dir, access) in own {
            let origin = Origin::BuiltIn(BuiltIn::OwnDirs);
            this.add(ctx, &PathRule::new(dir, access, Priority::Operator, origin))?;
        }
        Ok(this)
    }

    pub fn add(&mut self, ctx: &ProfileContext, rule: &PathRule) -> Result<(), Error> {
        if !rule.access.grants() {
            self.restriction(rule, walk(ctx, &rule.path)?);
        } else if rule.priority > Priority::Profile {
            self.grant(ctx, rule)?;
        } else if let Some(walk) = ctx.resolver.trusted_walk(&rule.path) {
            self.show_links(walk.links, &rule.origin);
            self.rules.push(PathRule { path: walk.path, ..rule.clone() });
        }
        Ok(())
    }

    fn restriction(&mut self, rule: &PathRule, walk: Walk) {
        // A link on the way may not be replaced, and neither may a directory that cannot be entered.
        let pin = |path| {
            PathRule::new(
                path,
                Access::Protect,
                rule.priority.max(Priority::Consent),
                rule.origin.clone(),
            )
        };
        self.rules.extend(walk.links.into_iter().map(|link| pin(link.path)));
        if walk.found == Found::Closed {
            return self.rules.push(pin(walk.path));
        }
        // The gate compared names. Behind a link, a grant could reach the same files by another.
        let least = if walk.path == rule.path { Priority::Contract } else { Priority::Consent };
        let priority = rule.priority.max(least);
        self.rules.push(PathRule::new(walk.path, rule.access, priority, rule.origin.clone()));
    }

    fn grant(&mut self, ctx: &ProfileContext, rule: &PathRule) -> Result<(), Error> {
        let walk = walk(ctx, &rule.path)?;
        let planted = refuse_planted_links(ctx, &rule.path, &walk, &rule.origin);
        self.show_links(walk.links, &rule.origin);
        if planted.is_err() {
            // Such a link grants nothing, which does no harm when its target is granted anyway.
            let kind = if rule.access.writes() { AccessKind::Write } else { AccessKind::Read };
            let covered = ctx.grants.paths.allows(&walk.path, kind);
            return if covered || rule.access == Access::WriteIfExists { Ok(()) } else { planted };
        }
        if walk.path.parent().is_none() {
            return self.grant_top_level(ctx, rule);
        }
        if walk.found == Found::Closed {
            return Err(Error::at(&rule.path)(ErrorKind::PermissionDenied.into()));
        }
        let mut rule = PathRule { path: walk.path, ..rule.clone() };
        let named = ctx.grants.paths.names().covering(&rule.path);
        let is_named = named.iter().any(|(at, _)| *at == rule.path);
        // An absent path can be made, so its grant must still lift the rule that matches its name.
        if walk.found.exists()
            || rule.access == Access::Write
            || !named.is_empty()
            || rule.access.writes() && rule.path.is_within(ctx.workspace)
        {
            if !walk.found.exists() && is_named && rule.access == Access::Write {
                // A missing `.env` or `lefthook.yml` is not to be made as a directory.
                rule.access = Access::WriteIfExists;
            }
            self.rules.push(rule);
        }
        Ok(())
    }

    /// The root is always fresh, so a grant of `/` stands for what the host has there.
    fn grant_top_level(&mut self, ctx: &ProfileContext, rule: &PathRule) -> Result<(), Error> {
        let io = Error::at(&rule.path);
        for entry in std::fs::read_dir("/").map_err(io)? {
            let entry = entry.map_err(io)?;
            let private = ["dev", "proc", "tmp"].iter().any(|name| entry.file_name() == *name);
            let path = entry.path();
            if entry.file_type().map_err(io)?.is_symlink() {
                let target = path.read_link().map_err(io)?;
                self.show_links(vec![Link { path, target }], &rule.origin);
            } else if !private && ctx.grants.paths.nearest(&path).is_none_or(|own| own.path != path)
            {
                self.grant(ctx, &PathRule { path, ..rule.clone() })?;
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        ctx: &ProfileContext,
        granted: &Granted<PathBuf>,
        right: Right,
    ) -> Result<(), Error> {
        let Granted { value: path, origin } = granted;
        let walk = walk(ctx, path)?;
        refuse_planted_links(ctx, path, &walk, origin)?;
        match (right, walk.found) {
            // A directory of devices, such as /dev/dri, is granted whole.
            (Right::Socket, Found::Socket) | (Right::Device, Found::Device | Found::Dir) => {}
            (Right::Socket, _) => {
                return Err(Error::WrongKind { path: path.clone(), key: "sockets" });
            }
            _ => return Err(Error::WrongKind { path: path.clone(), key: "devices" }),
        }
        self.show_links(walk.links, origin);
        let kind = MountKind::Host { source: walk.path.clone(), right };
        self.sockets_and_devices.push(Mount::new(walk.path, kind, origin.clone()));
        Ok(())
    }

    fn show_links(&mut self, links: Vec<Link>, origin: &Origin) {
        let mount =
            |link: Link| Mount::new(link.path, MountKind::Link(link.target), origin.clone());
        self.links.extend(links.into_iter().map(mount));
    }
}

fn walk(ctx: &ProfileContext, path: &Path) -> Result<Walk, Error> {
    ctx.resolver.walk(path).map_err(Error::at(path))
}

/// Consent is given to a name. A link that some task could have made would turn that name into
/// another, so only the system's own links are followed, and those that the operator typed.
fn refuse_planted_links(
    ctx: &ProfileContext,
    path: &Path,
    walk: &Walk,
    origin: &Origin,
) -> Result<(), Error> {
    let of_the_system = |link: &Path| {
        // Tasks that root started make files as root, so for them the owner proves nothing.
        let out_of_reach = link.components().count() <= 3 || link.starts_with("/dev");
        let roots = link.symlink_metadata().is_ok_and(|link| link.uid() == 0);
        roots && (out_of_reach || ctx.identity.user.outside != 0)
    };
    let trusted = |link: &Path| {
        !ctx.resolver.may_be_planted(link) && (*origin == Origin::Flag || of_the_system(link))
    };
    match walk.links.iter().find(|link| !trusted(&link.path)) {
        Some(link) => Err(Error::Link {
            path: path.into(),
            link: link.path.clone(),
            target: walk.path.clone(),
        }),
        None => Ok(()),
    }
}
