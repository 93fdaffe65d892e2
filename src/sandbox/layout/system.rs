//! The part of the layout that every task gets, from `policies/system.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use serde::Deserialize;

use super::etc;
use super::resolve::Resolved;
use crate::admit::policy::{Access, AccessKind, BuiltIn, Grants, Origin, PathRule, Priority};
use crate::disk::DirEntry;
use crate::host::Host;
use crate::paths::Within;
use crate::profiles::{Additions, Mount, MountKind, ProfileContext, Right};
use crate::sandbox::layers::Layer;
use crate::sandbox::{Backend, base_mounts, loopback};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct System {
    dirs: Vec<&'static Path>,
    pub devices: Vec<&'static Path>,
    pub device_links: BTreeMap<&'static Path, &'static Path>,
    pub etc: Vec<&'static str>,
    emptied: Vec<&'static Path>,
    pub proc_hidden: Vec<&'static Path>,
    pub proc_dirs_of_root: Vec<&'static Path>,
}

pub static SYSTEM: LazyLock<System> = builtin!("system");

pub const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::System);

/// Tools record the paths of their caches, so home keeps the host's path wherever it can.
pub fn home(host: &Host, grants: &Grants, private: Option<PathBuf>) -> PathBuf {
    let mut taken = SYSTEM.dirs.iter().copied().chain(["/etc", "/dev", "/proc"].map(Path::new));
    let unusable =
        Path::new("/tmp").starts_with(&host.home) || taken.any(|dir| host.home.starts_with(dir));
    match private {
        Some(private) if !grants.paths.allows(&host.home, AccessKind::Read) => private,
        _ if unusable => PathBuf::from("/home/pinfold"),
        _ => host.home.clone(),
    }
}

/// `resolved` has the task's own grants.
pub fn add(ctx: &mut ProfileContext, backend: &Backend, resolved: &mut Resolved) -> io::Result<()> {
    let is_granted = |path: &Path| resolved.grants(path);
    SYSTEM.dirs.iter().for_each(|dir| ctx.out.expose(dir, ORIGIN));
    if let Backend::Landlock(private) = backend {
        if backend.layers().has(Layer::Broker) {
            move_the_users_home(ctx);
        }
        return private.add_to(ctx);
    }
    describe_base_mounts(&mut ctx.out);
    // The operator may grant the host's own in place of these.
    for dir in [Path::new("/tmp"), &ctx.dirs.home].into_iter().filter(|dir| !is_granted(dir)) {
        ctx.out.put(dir, MountKind::Private, ORIGIN);
    }
    for dir in &SYSTEM.emptied {
        if fs::read_dir(dir).map_or(dir.exists(), |mut entries| entries.next().is_some()) {
            ctx.out.put(dir, MountKind::Private, ORIGIN);
        }
    }
    // The link gives way to what is shown beneath it. A private directory in its place would lift
    // Landlock's wall there, which in home is lifted already.
    let (var_tmp, home) = (Path::new("/var/tmp"), &ctx.dirs.home);
    let is_in_home = |rule: &PathRule| !rule.path.is_within(var_tmp) || rule.path.is_within(home);
    if home.is_within(var_tmp)
        && !is_granted(var_tmp)
        && resolved.rules.iter().filter(|rule| rule.access.grants()).all(is_in_home)
    {
        ctx.out.put(var_tmp, MountKind::Private, ORIGIN);
    }
    resolved.links.push(Mount::new(var_tmp.into(), MountKind::Link("/tmp".into()), ORIGIN));
    let hidden = |file: &&Path| {
        PathRule::new(file.into(), Access::Hide, Priority::Operator, base_mounts::ORIGIN)
    };
    resolved.rules.extend(SYSTEM.proc_hidden.iter().map(hidden));
    name_the_user(ctx);
    name_the_hosts(&mut ctx.out);
    Ok(())
}

/// Where home is not at the host's path, links lead from it to what is shown of the host's.
pub fn home_links(ctx: &ProfileContext, resolved: &Resolved, own: &[Mount]) -> Vec<Mount> {
    if ctx.dirs.home == ctx.host.home || ctx.host.home.parent().is_none() {
        return Vec::new();
    }
    let granted = resolved.rules.iter().filter(|rule| rule.access.grants());
    let shown = granted.map(|rule| (&rule.path, &rule.origin));
    let shown = BTreeMap::from_iter(
        shown.chain(resolved.links.iter().map(|link| (&link.path, &link.origin))),
    );
    let mut links: Vec<Mount> = Vec::new();
    for (target, origin) in shown.into_iter().filter(|(path, _)| !path.is_within(ctx.workspace)) {
        let Ok(rest) = target.strip_prefix(&ctx.host.home) else { continue };
        let at = ctx.dirs.home.join(rest);
        let covers =
            |link: &Mount| matches!(link.kind, MountKind::Link(_)) && at.is_within(&link.path);
        if !links.iter().chain(own).any(covers) {
            links.push(Mount::new(at, MountKind::Link(target.clone()), origin.clone()));
        }
    }
    links
}

fn describe_base_mounts(out: &mut Additions) {
    let kinds = [MountKind::Dir, MountKind::Terminals, MountKind::Private, MountKind::Proc];
    for (path, kind) in base_mounts::DIRS.into_iter().zip(kinds) {
        out.put(path.as_ref(), kind, base_mounts::ORIGIN);
    }
    for device in &SYSTEM.devices {
        out.mount(device, device, Right::Device, base_mounts::ORIGIN);
    }
    for (at, target) in &SYSTEM.device_links {
        out.link(at, target, base_mounts::ORIGIN);
    }
}

/// Root's tasks get only the listed entries of /etc. Returns those that have no mount or rule in the
/// layout, and that a backend without mounts must allow.
pub fn add_etc(ctx: &mut ProfileContext, backend: &Backend, resolved: &Resolved) -> Vec<DirEntry> {
    let (dir, out) = (Path::new(etc::DIR), &mut ctx.out);
    if ctx.host.uid != 0 || resolved.grants(dir) {
        // Some entries of /etc are links to places that are not visible yet.
        for path in [etc::DIR, "/etc/ssl/certs", "/etc/localtime", "/etc/static"] {
            out.expose(path.as_ref(), ORIGIN);
        }
        return Vec::new();
    }
    let (plain, exposed) = match backend {
        Backend::Namespaces { landlock: false, .. } => {
            out.expose(&dir.join("alternatives"), ORIGIN);
            (Vec::new(), etc::entries())
        }
        // The supervisor lists the entries and gives them their rules while init mounts.
        Backend::Namespaces { .. } => {
            out.mount(dir, dir, Right::List, ORIGIN);
            return Vec::new();
        }
        // A link may lead anywhere, so the layout must weigh it.
        Backend::Landlock(private) => {
            out.mount(dir, dir, Right::List, ORIGIN);
            private.etc().iter().cloned().partition(|it| it.kind.is_file() || it.kind.is_dir())
        }
    };
    exposed.iter().for_each(|entry| out.expose(&dir.join(&entry.name), ORIGIN));
    plain
}

/// The host's own files would send a listed name past the relay.
fn name_the_hosts(out: &mut Additions) {
    out.file(Path::new("/etc/hosts"), loopback::hosts(), ORIGIN);
    out.file(Path::new("/etc/resolv.conf"), loopback::RESOLV_CONF, ORIGIN);
    let services = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let mut lines = services.lines().filter_map(|line| line.strip_prefix("hosts:"));
    if !lines.next().is_some_and(|line| line.split_whitespace().eq(["files", "dns"])) {
        out.file(Path::new("/etc/nsswitch.conf"), loopback::NSSWITCH_CONF, ORIGIN);
    }
}

/// The login name of a user whom only LDAP, sssd or systemd knows. A task cannot ask those.
fn login_name<'a>(ctx: &ProfileContext<'a>, passwd: &str) -> Option<&'a str> {
    let name = ctx.host.variable("LOGNAME").or(ctx.host.variable("USER"))?.to_str()?;
    let uid = ctx.identity.user.outside.to_string();
    let is_listed = passwd.lines().any(|line| {
        let mut fields = line.split(':');
        fields.next() == Some(name) || fields.nth(1) == Some(&uid)
    });
    (!is_listed && !ctx.identity.switched && !name.contains([':', '\n'])).then_some(name)
}

/// Without mounts the broker serves the file. Java, ssh and whatever tox starts take home from it.
fn move_the_users_home(ctx: &mut ProfileContext) {
    let Ok(passwd) = crate::disk::read_text(Path::new("/etc/passwd")) else { return };
    let (uid, gid) = (ctx.identity.user.outside.to_string(), ctx.identity.group.outside);
    let home = ctx.dirs.home.to_string_lossy();
    let is_listed = passwd.lines().any(|line| line.split(':').nth(2) == Some(&uid));
    let name = login_name(ctx, &passwd).unwrap_or("pinfold");
    let own = (!is_listed).then(|| format!("{name}:x:{uid}:{gid}::{home}:/bin/sh"));
    let moved = passwd.lines().map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [name, x, id, group, about, _, shell] if id == uid => {
            [name, x, id, group, about, &home, shell].join(":")
        }
        _ => line.to_owned(),
    });
    if !home.contains([':', '\n']) {
        let text: String = own.into_iter().chain(moved).map(|line| line + "\n").collect();
        ctx.out.file(Path::new("/etc/passwd"), text, ORIGIN);
    }
}

/// Gives the task's ids a name and the right home, unless the host's own files do.
fn name_the_user(ctx: &mut ProfileContext) {
    let (user, group) = (ctx.identity.user, ctx.identity.group);
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let uid = user.outside.to_string();
    let line = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    let known =
        line.map(|line| line.split(':').collect::<Vec<_>>()).filter(|fields| fields.len() == 7);
    if ctx.host.uid != 0
        && known.as_ref().is_some_and(|fields| ctx.dirs.home == Path::new(fields[5]))
    {
        return;
    }
    let is_known = known.is_some();
    let name = match known {
        _ if user.outside == 0 => "pinfold",
        Some(fields) => fields[0],
        None => login_name(ctx, &passwd).unwrap_or("pinfold"),
    };
    let (uid, gid, home) = (user.inside, group.inside, ctx.dirs.home.display());
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\n{name}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    );
    ctx.out.file(Path::new("/etc/passwd"), passwd, ORIGIN);
    if !is_known {
        let groups = format!("root:x:0:\n{name}:x:{gid}:\nnogroup:x:65534:\n");
        ctx.out.file(Path::new("/etc/group"), groups, ORIGIN);
    }
}
