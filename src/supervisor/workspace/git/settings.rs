//! A change of settings. The task edits a cleaned copy, and the difference goes into the real file.

use super::GitGuard;
use super::files;
use super::place::{Owner, Place};
use super::refusal::{Refusal, ensure};
use super::rules::{is_listed, rules};
use crate::profiles::git::{Config, Setting};

impl GitGuard {
    pub(super) fn check_settings(&mut self, place: &Place, new: &[u8]) -> Result<Vec<u8>, Refusal> {
        let real =
            String::from_utf8(files::read(&place.path())?).map_err(|_| Refusal::Malformed)?;
        let (old, new) = (Config::parse(&real), Config::parse(&String::from_utf8_lossy(new)));
        ensure(!old.damaged && !new.damaged, Refusal::Malformed)?;
        // A task that was granted the real file has seen the credentials.
        let cleaned = old.cleaned(&place.path()).filter(|_| new.cleaned(&place.path()).is_none());
        let shown = cleaned.as_ref().unwrap_or(&old);
        let (mut removed, mut added) = (without(shown, &new), without(&new, shown));
        let is_kept = |it: &&Setting| !is_listed(&rules().dropped_settings, it.name());
        self.notes.dropped_hooks |= !removed.iter().chain(&added).all(is_kept);
        removed.retain(is_kept);
        added.retain(is_kept);

        let own = place.owner == Owner::Task;
        if let Some(setting) = removed.iter().chain(&added).find(|it| !is_allowed_key(it, own)) {
            return Err(Refusal::Setting(setting.name()));
        }
        if let Some(setting) = added.iter().find(|it| !is_allowed_value(it, &new)) {
            return Err(Refusal::Setting(setting.name()));
        }
        let is_same = removed.is_empty() && added.is_empty();
        ensure(is_same || own || self.history.is_some(), Refusal::ReadOnly)?;
        Ok(Config::edit(&real, &removed, &added).ok_or(Refusal::Malformed)?.into_bytes())
    }
}

/// The settings of `one`, less each of `other` once.
fn without<'a>(one: &'a Config, other: &Config) -> Vec<&'a Setting> {
    let mut counts = std::collections::HashMap::new();
    for setting in &other.settings {
        *counts.entry(setting).or_insert(0) += 1;
    }
    let mut left = Vec::new();
    for setting in &one.settings {
        match counts.get_mut(setting) {
            Some(count @ 1..) => *count -= 1,
            _ => left.push(setting),
        }
    }
    left
}

pub fn is_allowed_key(setting: &Setting, own: bool) -> bool {
    let name = setting.name();
    is_listed(&rules().settings, &name) || own && is_listed(&rules().own_settings, &name)
}

pub fn is_allowed_value(setting: &Setting, config: &Config) -> bool {
    let value = setting.value.as_deref().unwrap_or_default();
    let is_remote =
        |it: &Setting| it.name() == "remote.url" && it.subsection.as_deref() == Some(value);
    match setting.name().as_str() {
        // Git takes any other word for an address.
        "branch.remote" => value == "." || config.settings.iter().any(is_remote),
        "remote.url" => !value.split('/').next().is_some_and(|first| first.contains("::")),
        _ => true,
    }
}
