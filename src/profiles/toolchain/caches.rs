//! Gives each tool a cache: the workspace's own where it may write, else the host's, read-only.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::bounds::may_show;
use super::profile::{Cache, Place};
use super::settings::Added;
use super::{LENT, OWN, Use, seed};
use crate::admit::policy::Origin;
use crate::disk::{self, Dir, DirEntry};
use crate::host::canonicalize_existing;
use crate::profiles::context::ProfileContext;
use crate::profiles::store::Store;
use crate::sandbox::view::{Error, Right};

/// One cache of one task.
struct Slot {
    used: Use,
    cache: &'static Cache,
    /// The host's own, if it exists and is needed.
    hosts: Option<PathBuf>,
    /// Whether the task gets the workspace's own.
    own: bool,
    /// Whether that is worth seeding.
    wanted: bool,
    /// Whether its directory was there already.
    exists: bool,
}

pub fn furnish(ctx: &mut ProfileContext, uses: &[Use]) -> Result<(Option<Store>, Added), Error> {
    let place = Store::place(ctx);
    let data = place.join("data");
    let stored = if is_fleeting(ctx) { Vec::new() } else { disk::list_dir_best_effort(&data, 256) };
    let caches = uses.iter().flat_map(|used| used.profile.caches.iter().map(move |c| (*used, c)));
    let slots: Vec<_> =
        caches.map(|(used, cache)| Slot::decide(ctx, used, cache, &data, &stored)).collect();

    let wanted = slots.iter().any(|slot| slot.own);
    let mut store = (wanted && !ctx.dry).then(|| open(ctx, place)).flatten();
    let data = store.as_ref().map(Store::data_path).or((wanted && ctx.dry).then_some(data));
    let shown = data.clone().map(|data| if ctx.in_place() { data } else { OWN.into() });
    let mut added = Added::new();
    for slot in &slots {
        match shown.as_ref().filter(|_| slot.own) {
            Some(shown) => slot.own(ctx, store.as_mut(), shown, &mut added)?,
            None => slot.lend(ctx)?,
        }
    }
    if let Some(store) = &mut store {
        store.grows = uses.iter().any(|used| used.fetches);
    }
    if let Some((data, shown)) = data.zip(shown) {
        ctx.view.mount(&data, &shown, Right::Write, Origin::BuiltIn("caches"))?;
    }
    Ok((store, added))
}

/// Whether the task's caches end with it. With no mounts, another user cannot walk to root's.
fn is_fleeting(ctx: &ProfileContext) -> bool {
    ctx.grants.isolated || (ctx.in_place() && ctx.view.identity.switched)
}

fn open(ctx: &mut ProfileContext, place: PathBuf) -> Option<Store> {
    let opened = match is_fleeting(ctx) {
        true => Store::scratch(ctx),
        false => Store::open(place, &ctx.view.workspace, ctx.view.identity),
    };
    let cache = ctx.host.cache.display();
    let note = |error| format!("downloads will not be kept, as {cache} cannot be used: {error}");
    opened.map_err(|error| ctx.view.notes.push(note(error))).ok()
}

impl Slot {
    fn decide(
        ctx: &ProfileContext,
        used: Use,
        cache: &'static Cache,
        data: &Path,
        stored: &[DirEntry],
    ) -> Self {
        let exists = stored.iter().any(|entry| entry.name == cache.name);
        let needed = used.fetches || (used.marked && cache.written);
        let reads_hosts = cache.seed.is_some() || cache.names_hosts();
        let hosts = cache.path.filter(|_| cache.lend || (reads_hosts && (needed || exists)));
        let hosts = hosts.and_then(|place| ctx.locate(&place.on(ctx.host)));
        let hosts = hosts.filter(|dir| may_show(ctx, dir));
        // A task with `public` makes every directory, so an empty one says nothing of the workspace.
        let filled = exists
            && (hosts.is_none()
                || !disk::list_dir_best_effort(&data.join(cache.name), 1).is_empty());
        Self { used, cache, hosts, own: needed || filled, wanted: used.marked || filled, exists }
    }

    fn lend(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        let inside = self.cache.path.filter(|_| self.cache.lend && !self.used.fetches);
        let Some((hosts, place)) = self.hosts.as_ref().zip(inside) else { return Ok(()) };
        match ctx.inside(place) {
            Some(inside) => ctx.view.mount(hosts, &inside, Right::Read, self.used.origin()),
            None => Ok(()),
        }
    }

    fn own(
        &self,
        ctx: &mut ProfileContext,
        store: Option<&mut Store>,
        shown: &Path,
        added: &mut Added,
    ) -> Result<(), Error> {
        let (cache, origin) = (self.cache, self.used.origin());
        let own = shown.join(cache.name);
        let path = match cache.path {
            Some(place) => {
                let Some(inside) = ctx.inside(place) else { return Ok(()) };
                ctx.view.link(&inside, &own, origin.clone());
                inside
            }
            None => own,
        };
        let lent = match cache.path.filter(|_| ctx.in_place()) {
            Some(place) => {
                self.hosts.clone().unwrap_or_else(|| canonicalize_existing(&place.on(ctx.host)))
            }
            None => Path::new(LENT).join(cache.name).join(path.file_name().unwrap_or_default()),
        };
        let hosts = self.hosts.as_deref().filter(|_| self.wanted);
        let linked = cache.seed.as_ref().is_none_or(|seed| seed.links());
        if let Some(hosts) = hosts.filter(|_| linked) {
            ctx.view.mount(hosts, &lent, Right::Read, origin.clone())?;
        }
        if let Some(Err(error)) = store.map(|store| self.prepare(ctx, store, &lent)) {
            let name = cache.name;
            let fix = "`pinfold cache clear` starts it afresh";
            ctx.view.notes.push(format!("the {name} cache could not be prepared: {error}; {fix}"));
        }
        self.announce(ctx, &path, hosts.and(Some(&lent)), added);
        for (number, lock) in self.used.profile.locks.iter().enumerate() {
            let shared = shown.join(format!("{}-{number}.lock", self.used.profile.name));
            ctx.view.link(&lock.under(&ctx.view.home), &shared, origin.clone());
        }
        Ok(())
    }

    fn prepare(&self, ctx: &ProfileContext, store: &mut Store, lent: &Path) -> io::Result<()> {
        let name = self.cache.name;
        if !self.exists {
            store.data()?.make(name)?;
        }
        if let Some(rules) = self.cache.seed.as_ref().filter(|_| self.wanted) {
            let markers = &self.used.profile.markers;
            let job = seed::Job { name, rules, hosts: self.hosts.as_deref(), lent, markers };
            job.refresh(ctx, store, !self.exists)?;
        }
        match self.cache.user_site {
            Some(site) => chain_user_site(ctx, store, name, site),
            None => Ok(()),
        }
    }

    /// Tells the tool where its cache is.
    fn announce(
        &self,
        ctx: &mut ProfileContext,
        path: &Path,
        lent: Option<&Path>,
        added: &mut Added,
    ) {
        let fill = |template: &str| {
            let text = template.replace("{path}", &path.to_string_lossy());
            match lent {
                Some(lent) => Some(text.replace("{host}", &lent.to_string_lossy())),
                None => (!text.contains("{host}")).then_some(text),
            }
        };
        let offline = self.cache.offline.iter().filter(|_| self.used.offline && lent.is_some());
        for (name, template) in self.cache.set.iter().chain(offline) {
            match (*name, fill(template)) {
                ("PATH", Some(dir)) => {
                    let list = ctx.view.variables.entry("PATH".into()).or_default();
                    list.extend([":", &dir].map(OsStr::new));
                }
                (name, Some(value)) => ctx.set_default(name, &value),
                (_, None) => {}
            }
        }
        added.extend(self.cache.add.iter().filter_map(|(file, line)| Some((*file, fill(line)?))));
    }
}

impl Cache {
    fn names_hosts(&self) -> bool {
        self.set.values().chain(self.offline.values()).any(|value| value.contains("{host}"))
    }
}

/// Python has one user site, so the workspace's own points on to the host's.
fn chain_user_site(ctx: &ProfileContext, store: &Store, name: &str, site: Place) -> io::Result<()> {
    const CHAIN: &str = "host.pth";
    let site = site.on(ctx.host);
    let versions = disk::list_dir_best_effort(&site, 64).into_iter().map(|entry| entry.name);
    for version in versions.filter(|name| name.as_bytes().starts_with(b"python")) {
        let steps = [name.as_ref(), "lib".as_ref(), version.as_os_str(), "site-packages".as_ref()];
        let own =
            steps.into_iter().try_fold(store.data()?, |parent, step| Dir::make(&parent, step))?;
        if own.stat(CHAIN).is_err() {
            // A JSON string is a Python one too.
            let hosts = serde_json::to_string(&site.join(&version).join("site-packages"))?;
            own.put(CHAIN, format!("import site; site.addsitedir({hosts})\n").as_bytes(), None)?;
        }
    }
    Ok(())
}
