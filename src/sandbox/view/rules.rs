//! Resolves a task's grants against the disk.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::resolve::{Found, Link};
use super::{Error, Kind, Lifted, Rank, Restriction, Right, View};
use crate::admit::policy::{Access, Grants, Origin, PathRule};
use crate::host::Host;
use crate::paths::Within;

pub fn apply(view: &mut View, host: &Host, grants: &Grants) -> Result<(), Error> {
    let writes = |rule: &&PathRule| rule.access >= Access::Write;
    let written = grants.paths.iter().filter(writes).map(|rule| &rule.path);
    view.untrusted.extend(written.filter(|path| !path.is_within(&view.workspace)).cloned());

    for rule in &grants.paths {
        let origin = rule.origin.clone();
        match rule.access {
            Access::Hide => view.restrict(&rule.path, Restriction::Hide, Lifted::ByRule, origin)?,
            Access::Protect => {
                view.restrict(&rule.path, Restriction::Protect, Lifted::ByRule, origin)?
            }
            Access::Read | Access::Write | Access::Lift => grant_rule(view, grants, rule)?,
        }
    }
    for (listed, right, wanted, key) in [
        (&grants.sockets, Right::Socket, Found::Socket, "sockets"),
        (&grants.devices, Right::Device, Found::Device, "devices"),
    ] {
        for granted in listed {
            let walk = view.walk(&granted.value)?;
            refuse_planted_links(view, &granted.value, &walk.links, &walk.path, &granted.origin)?;
            // A directory of devices, such as /dev/dri, is granted whole.
            if walk.found != wanted && (right, walk.found) != (Right::Device, Found::Dir) {
                return Err(Error::WrongKind { path: granted.value.clone(), key });
            }
            show_links(view, walk.links, &granted.origin);
            let kind = Kind::Host { source: walk.path.clone(), right, found: walk.found };
            view.put(walk.path, kind, Rank::Made, granted.origin.clone());
        }
    }
    for denial in &grants.denied_paths {
        let hides = denial.access == Access::Hide;
        let restriction = if hides { Restriction::Hide } else { Restriction::Protect };
        view.restrict(&denial.path, restriction, Lifted::Never, denial.origin.clone())?;
    }
    for (dir, restriction) in [
        (host.state.as_path(), Restriction::Hide),
        (&host.config, Restriction::Protect),
        (&host.cache, Restriction::Protect),
        (Path::new(Host::SYSTEM_CONFIG), Restriction::Protect),
    ] {
        // These paths hold no links, so only a rule that overlaps one can expose it.
        let overlaps = |path: &Path| path.is_within(dir) || dir.is_within(path);
        if restriction == Restriction::Hide || view.entries.keys().any(|path| overlaps(path)) {
            view.restrict(
                dir,
                restriction,
                Lifted::Never,
                Origin::BuiltIn("Pinfold's own folders"),
            )?;
        }
    }
    Ok(())
}

fn grant_rule(view: &mut View, grants: &Grants, rule: &PathRule) -> Result<(), Error> {
    let walk = view.walk(&rule.path)?;
    let planted = refuse_planted_links(view, &rule.path, &walk.links, &walk.path, &rule.origin);
    show_links(view, walk.links, &rule.origin);
    if let Err(error) = planted {
        // Such a link grants nothing, which does no harm when its target is granted anyway.
        let needed = rule.access.min(Access::Write);
        let covered = grants.rule(&walk.path).is_some_and(|other| other.access >= needed);
        return if covered || rule.access == Access::Lift { Ok(()) } else { Err(error) };
    }
    if walk.path.parent().is_none() {
        return grant_top_level(view, grants, rule);
    }
    if walk.found == Found::Closed {
        return Err(Error::Io {
            path: rule.path.clone(),
            source: std::io::ErrorKind::PermissionDenied.into(),
        });
    }
    if walk.found.exists() || rule.access == Access::Write {
        let right = if rule.access == Access::Read { Right::Read } else { Right::Write };
        let kind = Kind::Host { source: walk.path.clone(), right, found: walk.found };
        if grants.consented.contains(&rule.path) {
            view.consented.push(walk.path.clone());
        }
        view.put(walk.path, kind, Rank::Rule, rule.origin.clone());
    }
    Ok(())
}

/// The root is always fresh, so a grant of `/` stands for what the host has there.
fn grant_top_level(view: &mut View, grants: &Grants, rule: &PathRule) -> Result<(), Error> {
    let io = Error::at(&rule.path);
    for entry in std::fs::read_dir("/").map_err(io)? {
        let entry = entry.map_err(io)?;
        let private = ["dev", "proc", "tmp"].iter().any(|name| entry.file_name() == *name);
        let path = entry.path();
        if entry.file_type().map_err(io)?.is_symlink() {
            let target = path.read_link().map_err(io)?;
            show_links(view, vec![Link { path, target }], &rule.origin);
        } else if !private && grants.rule(&path).is_none_or(|own| own.path != path) {
            grant_rule(view, grants, &PathRule { path, ..rule.clone() })?;
        }
    }
    Ok(())
}

fn show_links(view: &mut View, links: Vec<Link>, origin: &Origin) {
    for link in links {
        view.put(link.path, Kind::Link(link.target), Rank::Exposed, origin.clone());
    }
}

/// Consent is given to a name. A link that some task could have made would turn that name into
/// another, so only the system's own links are followed, and those that the operator typed.
fn refuse_planted_links(
    view: &View,
    path: &Path,
    links: &[Link],
    target: &Path,
    origin: &Origin,
) -> Result<(), Error> {
    let of_the_system = |link: &Path| {
        // Tasks that root started make files as root, so for them the owner proves nothing.
        let out_of_reach = link.components().count() <= 3 || link.starts_with("/dev");
        let roots = link.symlink_metadata().is_ok_and(|link| link.uid() == 0);
        roots && (out_of_reach || view.identity.user.outside != 0)
    };
    let trusted = |link: &Path| {
        let planted = view.untrusted.iter().any(|tree| link.is_within(tree) && link != tree);
        !planted && (*origin == Origin::Flag || of_the_system(link))
    };
    match links.iter().find(|link| !trusted(&link.path)) {
        Some(link) => Err(Error::Link {
            path: path.to_owned(),
            link: link.path.clone(),
            target: target.to_owned(),
        }),
        None => Ok(()),
    }
}
