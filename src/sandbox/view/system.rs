//! The part of the view that every task gets, from `policies/system.yaml`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::resolve::Found;
use super::{Guard, Kind, Private, Rank, Restriction, Right, View, ViewOptions, etc};
use crate::admit::policy::{Access, Grants, Origin};
use crate::host::Host;
use crate::sandbox::{base_mounts, loopback};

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

const ORIGIN: Origin = Origin::BuiltIn("system");

/// Tools record the paths of their caches, so home keeps the host's path wherever it can.
pub fn home(host: &Host, grants: &Grants, ground: &ViewOptions) -> PathBuf {
    let mut taken = SYSTEM.dirs.iter().copied().chain(["/etc", "/dev", "/proc"].map(Path::new));
    let unusable =
        Path::new("/tmp").starts_with(&host.home) || taken.any(|dir| host.home.starts_with(dir));
    let granted = grants.rule(&host.home).is_some_and(|rule| rule.access >= Access::Read);
    match &ground.in_place {
        Some(private) if !granted => private.home.clone(),
        _ if unusable => PathBuf::from("/home/pinfold"),
        _ => host.home.clone(),
    }
}

pub fn apply(view: &mut View, host: &Host) {
    for dir in &SYSTEM.dirs {
        view.expose(dir, ORIGIN);
    }
    if host.uid == 0 {
        grant_etc_by_entry(view);
    } else {
        view.expose(Path::new("/etc"), ORIGIN);
        // Its entries are visible already, but some are links to places that are not.
        for link in ["/etc/ssl/certs", "/etc/localtime", "/etc/static"] {
            view.expose(Path::new(link), ORIGIN);
        }
    }
    match view.ground.in_place.clone() {
        Some(private) => in_place(view, private),
        None => in_a_fresh_root(view, host),
    }
}

fn in_place(view: &mut View, Private { home, tmp }: Private) {
    for path in ["/proc", "/etc/passwd", "/etc/hosts", "/etc/resolv.conf"] {
        view.expose(Path::new(path), ORIGIN);
    }
    for device in &SYSTEM.devices {
        view.expose_as(device, Right::Device, ORIGIN);
    }
    view.set("TMPDIR", &tmp);
    view.put(home, Kind::Private, Rank::Made, ORIGIN);
    view.put(tmp, Kind::Private, Rank::Made, ORIGIN);
}

fn in_a_fresh_root(view: &mut View, host: &Host) {
    describe_the_foundation(view);
    view.put("/var/tmp".into(), Kind::Link("/tmp".into()), Rank::Exposed, ORIGIN);
    for dir in [PathBuf::from("/tmp"), view.home.clone()] {
        // The operator may grant the host's own in its place.
        let ruled = |path: &Path| view.entries.get(path).is_some_and(|e| e.rank == Rank::Rule);
        if !dir.ancestors().any(ruled) {
            view.put(dir, Kind::Private, Rank::Made, ORIGIN);
        }
    }
    for dir in &SYSTEM.emptied {
        if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
            view.put(dir.into(), Kind::Private, Rank::Made, ORIGIN);
        }
    }
    name_the_user(view, host);
    name_the_hosts(view);
}

fn describe_the_foundation(view: &mut View) {
    let mut put =
        |path: &Path, kind| view.put(path.to_owned(), kind, Rank::Made, base_mounts::ORIGIN);
    let kinds = [Kind::Dir, Kind::Terminals, Kind::Private, Kind::Proc];
    base_mounts::DIRS.into_iter().zip(kinds).for_each(|(path, kind)| put(Path::new(path), kind));
    for device in &SYSTEM.devices {
        put(
            device,
            Kind::Host { source: device.into(), right: Right::Device, found: Found::Device },
        );
    }
    SYSTEM.device_links.iter().for_each(|(at, target)| put(at, Kind::Link(target.into())));
    for file in &SYSTEM.proc_hidden {
        let (restriction, found) = (Restriction::Hide, Found::File { hard_linked: false });
        view.guards.insert(
            file.into(),
            Guard { restriction, found, protected: false, origin: base_mounts::ORIGIN },
        );
    }
}

/// In a fresh root, the supervisor gives the entries their Landlock rules while init mounts. Without
/// Landlock each is mounted by itself, and without mounts each may have to be carved.
fn grant_etc_by_entry(view: &mut View) {
    let dir = Path::new(etc::DIR);
    if view.ground.no_landlock {
        view.expose(&dir.join("alternatives"), ORIGIN);
    } else {
        view.expose_as(dir, Right::List, ORIGIN);
    }
    if view.ground.no_landlock || view.ground.in_place.is_some() {
        for entry in etc::entries() {
            view.expose(&dir.join(entry), ORIGIN);
        }
    }
}

/// The host's own files would send a listed name past the relay.
fn name_the_hosts(view: &mut View) {
    let system = rustix::system::uname();
    let hosts = format!("{}127.0.0.1 {}\n", loopback::HOSTS, system.nodename().to_string_lossy());
    view.file(Path::new("/etc/hosts"), hosts, ORIGIN);
    view.file(Path::new("/etc/resolv.conf"), loopback::RESOLV_CONF, ORIGIN);
    let services = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let mut lines = services.lines().filter_map(|line| line.strip_prefix("hosts:"));
    if !lines.next().is_some_and(|line| line.split_whitespace().eq(["files", "dns"])) {
        view.file(Path::new("/etc/nsswitch.conf"), loopback::NSSWITCH_CONF, ORIGIN);
    }
}

/// Gives the task's ids a name and the right home, unless the host's own files do.
fn name_the_user(view: &mut View, host: &Host) {
    let (user, group) = (view.identity.user, view.identity.group);
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let uid = user.outside.to_string();
    let line = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    let known =
        line.map(|line| line.split(':').collect::<Vec<_>>()).filter(|fields| fields.len() == 7);
    if host.uid != 0 && known.as_ref().is_some_and(|fields| view.home == Path::new(fields[5])) {
        return;
    }
    let is_known = known.is_some();
    let name = known.filter(|_| user.outside != 0).map_or("pinfold", |fields| fields[0]);
    let (uid, gid, home) = (user.inside, group.inside, view.home.display());
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\n{name}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    );
    view.file(Path::new("/etc/passwd"), passwd, ORIGIN);
    if !is_known {
        let groups = format!("root:x:0:\n{name}:x:{gid}:\nnogroup:x:65534:\n");
        view.file(Path::new("/etc/group"), groups, ORIGIN);
    }
}
