//! Gives each tool a cache: the workspace's own where it may write, else the host's, read-only.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::bounds::may_show;
use super::profile::{Cache, Place};
use super::settings::Added;
use super::{HOST_CACHE, OWN_CACHE, Use, seed};
use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::disk::{self, Dir, DirEntry};
use crate::glob::matches_any;
use crate::host::canonicalize_existing;
use crate::paths::Within;
use crate::profiles::Right;
use crate::profiles::context::ProfileContext;
use crate::profiles::store::Store;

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

/// The store to open for a task, and the caches to get ready in it.
pub struct CachePlan {
    root: PathBuf,
    /// It ends with the task.
    ephemeral: bool,
    /// The task can download.
    grows: bool,
    /// Each with the place where the task sees the host's.
    slots: Vec<(Slot, PathBuf)>,
}

pub fn add(ctx: &mut ProfileContext, uses: &[Use]) -> Added {
    let ephemeral = ctx.grants.shares_nothing;
    let root = if ephemeral { ctx.dirs.scratch(ctx.host, "caches") } else { Store::place(ctx) };
    let data = root.join("data");
    let stored = if ephemeral { Vec::new() } else { disk::list_dir_best_effort(&data, 256) };
    let shown = ctx.dirs.shown_at(&data, OWN_CACHE.as_ref());
    let grows = uses.iter().any(|used| used.fetches);
    let (mut plan, mut added) =
        (CachePlan { root, ephemeral, grows, slots: Vec::new() }, Added::new());
    let mut is_wanted = false;
    for (used, cache) in
        uses.iter().flat_map(|used| used.profile.caches.iter().map(move |c| (*used, c)))
    {
        if !used.is_active() && stored.iter().all(|entry| entry.name != cache.name) {
            continue;
        }
        let slot = Slot::decide(ctx, used, cache, &data, &stored);
        if slot.own && ctx.has_caches {
            is_wanted = true;
            plan.slots
                .extend(slot.own(ctx, shown, &mut added).map(|host_cache| (slot, host_cache)));
        } else {
            slot.mount_host_cache(ctx);
        }
    }
    if is_wanted {
        ctx.out.mount(&data, shown, Right::Write, Origin::BuiltIn(BuiltIn::Caches));
        ctx.out.caches = Some(plan);
    }
    added
}

impl CachePlan {
    pub(in crate::profiles) fn apply(self, ctx: &mut ProfileContext) -> io::Result<Store> {
        let workspace = if self.ephemeral { None } else { Some(ctx.workspace) };
        if !self.ephemeral && ctx.dirs.walks_as_another(ctx.identity) {
            Store::make_for_another(&self.root, ctx.identity)?;
        }
        let mut store = Store::open(self.root, workspace, ctx.identity)?;
        store.grows = self.grows;
        for (slot, host_cache) in &self.slots {
            if let Err(error) = slot.prepare(ctx, &mut store, host_cache) {
                let (name, fix) = (slot.cache.name, "`pinfold cache clear` starts it afresh");
                ctx.out
                    .notes
                    .push(format!("the {name} cache could not be prepared: {error}; {fix}"));
            }
        }
        Ok(store)
    }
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
        let hosts = if cache.lend || reads_hosts && (needed || exists) { cache.path } else { None };
        let hosts = hosts.and_then(|place| ctx.locate(&place.on(ctx.host)));
        let hosts =
            hosts.filter(|dir| may_show(ctx, dir) && ctx.dirs.can_walk_to(dir, ctx.identity));
        // A task with `public` makes every directory, so an empty one says nothing of the workspace.
        let filled = exists
            && (hosts.is_none()
                || !disk::list_dir_best_effort(&data.join(cache.name), 1).is_empty());
        Self { used, cache, hosts, own: needed || filled, wanted: used.marked || filled, exists }
    }

    fn mount_host_cache(&self, ctx: &mut ProfileContext) {
        if self.cache.lend
            && !self.used.fetches
            && let Some((hosts, place)) = self.hosts.as_ref().zip(self.cache.path)
            && let Some(inside) = ctx.inside(place)
        {
            ctx.out.mount(hosts, &inside, Right::Read, self.used.origin());
        }
    }

    /// Gives the task the workspace's own cache. Returns where it then sees the host's.
    fn own(&self, ctx: &mut ProfileContext, shown: &Path, added: &mut Added) -> Option<PathBuf> {
        let (cache, origin) = (self.cache, self.used.origin());
        let mut path = shown.join(cache.name);
        if let Some(place) = cache.path {
            let inside = ctx.inside(place)?;
            ctx.out.link(&inside, &path, origin.clone());
            path = inside;
        }
        let mut host_cache = Path::new(HOST_CACHE).join(cache.name).join(path.file_name()?);
        if let Some(place) = cache.path {
            let source =
                self.hosts.clone().unwrap_or_else(|| canonicalize_existing(&place.on(ctx.host)));
            host_cache = ctx.dirs.shown_at(&source, &host_cache).to_owned();
        }
        let hosts = if self.wanted { self.hosts.as_deref() } else { None };
        if cache.seed.as_ref().is_none_or(|seed| seed.links())
            && let Some(hosts) = hosts
        {
            // What a tool has recorded leads through the usual place, unless a variable moves it.
            let moved = cache.path.is_some_and(|place| place.moved_by(ctx.host).is_some());
            for (source, at) in cache.shown_parts(hosts, &host_cache) {
                if cache.recorded && moved && source != at && !source.is_within(&path) {
                    ctx.out.expose(&source, origin.clone());
                }
                ctx.out.mount(&source, &at, Right::Read, origin.clone());
            }
        }
        self.announce(ctx, &path, hosts.and(Some(&host_cache)), added);
        for (number, lock) in self.used.profile.locks.iter().enumerate() {
            let shared = shown.join(format!("{}-{number}.lock", self.used.profile.name));
            ctx.out.link(&lock.under(&ctx.dirs.home), &shared, origin.clone());
        }
        Some(host_cache)
    }

    fn prepare(
        &self,
        ctx: &ProfileContext,
        store: &mut Store,
        host_cache: &Path,
    ) -> io::Result<()> {
        let name = self.cache.name;
        if !self.exists {
            store.data()?.make(name)?;
        }
        if self.wanted
            && let Some(rules) = &self.cache.seed
        {
            let markers = &self.used.profile.markers;
            let job = seed::Job { name, rules, hosts: self.hosts.as_deref(), host_cache, markers };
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
        host_cache: Option<&Path>,
        added: &mut Added,
    ) {
        let fill = |template: &str| {
            let text = template.replace("{path}", &path.to_string_lossy());
            match host_cache {
                Some(host_cache) => Some(text.replace("{host}", &host_cache.to_string_lossy())),
                None => (!text.contains("{host}")).then_some(text),
            }
        };
        for (name, list) in &self.cache.displaces {
            let value =
                |name| ctx.out.variables.get(OsStr::new(name)).map(|it| it.to_string_lossy());
            if let Some(old) = value(name) {
                // An empty last entry stands for the tool's own places.
                let joined = format!("{old}:{}", value(list).unwrap_or_default());
                ctx.set_default(list, &joined);
            }
        }
        let is_offline = self.used.offline && host_cache.is_some();
        let offline = is_offline.then_some(&self.cache.offline).into_iter().flatten();
        for (name, template) in self.cache.set.iter().chain(offline) {
            match (*name, fill(template)) {
                ("PATH", Some(dir)) => {
                    let list = ctx.out.variables.entry("PATH".into()).or_default();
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
    /// What a task may read of the host's cache, and where.
    fn shown_parts(&self, hosts: &Path, at: &Path) -> Vec<(PathBuf, PathBuf)> {
        let Some(seed) = self.seed.as_ref().filter(|seed| !seed.only.is_empty()) else {
            return vec![(hosts.to_owned(), at.to_owned())];
        };
        let entries = disk::list_dir_best_effort(hosts, usize::MAX).into_iter();
        let dirs =
            entries.filter(|it| it.kind.is_dir() && matches_any(&seed.only, it.name.as_bytes()));
        dirs.map(|it| (hosts.join(&it.name), at.join(&it.name))).collect()
    }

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
