//! Shows a task the user's toolchains, by the profiles of `policies/toolchains.yaml`.

mod bounds;
mod caches;
pub mod logins;
mod profile;
mod programs;
mod seed;
mod settings;

use std::path::{Path, PathBuf};

pub(super) use bounds::{Bounds, expose_certificates, expose_dir, expose_file};
pub use caches::CachePlan;
pub(super) use profile::TOOLCHAINS;
use profile::{Place, Profile, Sign};
pub use settings::{Cleaned, Cleaner};

use super::context::ProfileContext;
use crate::admit::policy::BuiltIn;
use crate::admit::policy::{Grants, Origin};
use crate::contract::Target;
use crate::disk;
use crate::glob::matches_any;
use crate::host::Host;
use crate::paths::Within;
use crate::profiles::{Error, redact};
use crate::registries;
use crate::variables::profile_of_setting;

/// Where the workspace's caches are inside.
const OWN_CACHE: &str = "/run/pinfold/cache";
/// Where the host's are, while the workspace's own stand in their usual place.
const HOST_CACHE: &str = "/run/pinfold/host";

/// What one task has to do with one toolchain.
#[derive(Clone, Copy)]
struct Use {
    profile: &'static Profile,
    /// The workspace looks like a project of this kind, or the task is granted its registry.
    marked: bool,
    /// The task is granted its registry.
    named: bool,
    /// The task may be able to download for it.
    fetches: bool,
    /// The task certainly cannot.
    offline: bool,
}

impl Use {
    fn of(profile: &'static Profile, grants: &Grants, seen: bool) -> Self {
        let targets = || grants.network.iter().map(|granted| &granted.value.target);
        let ours = |tool| registries::clients(tool).any(|(it, _)| profile.registries.contains(&it));
        let named = targets().any(|target| matches!(target, Target::Registry(tool) if ours(tool)));
        let public = targets().any(|target| *target == Target::Public);
        // Any listed host may be a mirror.
        let listed = targets().any(|target| !matches!(target, Target::Registry(_)));
        let fetches = named || public || (seen && listed);
        Self { profile, marked: seen || named, named, fetches, offline: !named && !listed }
    }

    /// Each look at the disk adds to every start, so most profiles wait for a sign.
    fn is_active(self) -> bool {
        !self.profile.on_demand || self.marked || !self.offline
    }

    fn origin(self) -> Origin {
        Origin::BuiltIn(BuiltIn::Toolchain(self.profile.name))
    }
}

pub(super) fn add(ctx: &mut ProfileContext) -> Result<(), Error> {
    let is_on_path = |place: &Place| {
        let (dir, path) = (place.on(ctx.host), ctx.host.variable("PATH").unwrap_or_default());
        std::env::split_paths(path).any(|entry| entry.is_within(&dir))
    };
    let use_of = |profile: &'static Profile| {
        let seen = ctx.scan.saw(&profile.markers) || profile.on_path.iter().any(is_on_path);
        Use::of(profile, ctx.grants, seen)
    };
    let uses: Vec<_> = TOOLCHAINS.profiles.iter().map(use_of).collect();
    programs::add(ctx, &uses)?;
    let mut added = caches::add(ctx, &uses);
    if !ctx.placeholders.npmrc.is_empty() {
        added.insert(Place("$NPM_CONFIG_USERCONFIG"), ctx.placeholders.npmrc.join("\n"));
    }
    settings::add(ctx, &uses, &added);
    for used in &uses {
        adjust(ctx, *used);
    }
    if uses.iter().any(|used| used.named) {
        warn_of_variables(ctx, &uses);
    }
    for (dir, signs) in &TOOLCHAINS.made_first {
        if signs.iter().any(|sign| ctx.scan.has(sign)) {
            ctx.out.make_first.push(ctx.workspace.join(dir));
        }
    }
    Ok(())
}

/// Keeps a tool from trying what the sandbox would refuse.
fn adjust(ctx: &mut ProfileContext, used: Use) {
    if used.offline {
        used.profile.offline.iter().for_each(|(name, value)| ctx.set_default(name, value));
    }
    for (name, value) in &used.profile.fallback {
        if ctx.may_set(name) {
            ctx.out.fallback_variables.insert(name.into(), value.into());
        }
    }
    if !used.marked && !used.fetches {
        return;
    }
    if ctx.dirs.home != ctx.host.home {
        for (name, value) in &used.profile.moved_home {
            ctx.set_default(name, &value.replace("{home}", &ctx.dirs.home.to_string_lossy()));
        }
    }
    for patch in &used.profile.patches {
        if patch.needs.is_some_and(|needed| ctx.locate(&needed.on(ctx.host)).is_none())
            || patch.unless.as_ref().is_some_and(|sign| is_there(ctx, sign))
        {
            continue;
        }
        for (place, text) in &patch.files {
            ctx.out.file(&place.under(&ctx.dirs.home), *text, used.origin());
        }
        for (name, value) in &patch.set {
            ctx.set_default(name, &value.replace("{home}", &ctx.dirs.home.to_string_lossy()));
        }
    }
}

/// Names the tools' settings that the caller has in variables and an install does not get.
fn warn_of_variables(ctx: &mut ProfileContext, uses: &[Use]) {
    let installs = |profile| uses.iter().any(|used| used.named && used.profile.name == profile);
    let is_missed = |name: &&str| {
        profile_of_setting(name).is_some_and(installs)
            && redact::is_ordinary(name)
            && !TOOLCHAINS.dirs.contains_key(name)
            && !matches_any(&ctx.grants.denied_env, name.as_bytes())
    };
    let lost = ctx.host.variables.keys().filter(|name| !ctx.out.variables.contains_key(*name));
    let names = Vec::from_iter(lost.filter_map(|name| name.to_str()).filter(is_missed)).join(", ");
    if !names.is_empty() {
        let fix = "pass it under `env`, or with --env";
        ctx.out.warnings.push(format!("left out, as not known to be harmless: {names}; {fix}"));
    }
}

fn is_there(ctx: &ProfileContext, sign: &Sign) -> bool {
    let text = disk::read_text(&ctx.workspace.join(sign.file)).unwrap_or_default();
    let mut values = text.lines().filter_map(|line| line.strip_prefix(sign.after));
    values.any(|value| sign.has.iter().any(|word| value.contains(word)))
}

/// The names by which a toolchain is known to be in use.
pub(super) fn telling_names() -> impl Iterator<Item = &'static str> {
    let markers = TOOLCHAINS.profiles.iter().flat_map(|profile| &profile.markers);
    markers.chain(TOOLCHAINS.made_first.values().flatten()).copied()
}

/// The user's and the machine's settings files for a registry's clients, whether or not they exist.
pub fn settings_files(host: &Host, client: &str) -> Vec<PathBuf> {
    let profiles = TOOLCHAINS.profiles.iter().filter(|p| p.registries.contains(&client));
    let files = profiles.flat_map(|p| p.settings.iter().chain(&p.system_settings));
    files.map(|settings| settings.path.on(host)).collect()
}

impl ProfileContext<'_> {
    /// False when the operator denied the variable, or the task was granted the host's.
    fn may_set(&self, name: &str) -> bool {
        let granted = self.grants.env.iter().any(|granted| granted.value == name);
        let denied = self.grants.denied_env.iter().any(|denied| denied == name);
        !(denied || granted && self.host.variable(name).is_some())
    }

    fn set_default(&mut self, name: &str, value: &str) {
        if self.may_set(name) {
            self.out.set(name, value);
        }
    }

    /// Where the task looks for `place`, or `None` when it has the host's own: by a grant, or
    /// because a variable puts it in the workspace, as some CI systems need.
    fn inside(&mut self, place: Place) -> Option<PathBuf> {
        let moved = place.moved_by(self.host);
        if let Some((name, value)) = moved.filter(|(_, at)| at.starts_with(self.workspace)) {
            self.out.set(name, value);
            self.out.caches_inside.push(place.on(self.host));
            return None;
        }
        Some(place.under(&self.dirs.home)).filter(|path| !self.is_granted(path))
    }

    /// `text` as a path, with `~` for the host's home.
    pub(super) fn user_path(&self, text: &str) -> PathBuf {
        text.strip_prefix("~/").map_or(Path::new(text).into(), |rest| self.host.home.join(rest))
    }
}
