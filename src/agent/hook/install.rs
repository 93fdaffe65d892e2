//! Writes the hook into the workspace's settings, beside what they hold.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::status::Entry;
use super::tools::Trust;
use super::{Blocked, Hook};
use crate::disk;
use crate::host::canonicalize_existing;
use crate::profiles::settings;

impl Hook {
    /// An earlier hook of Pinfold's is replaced where it stands. Codex is told that this one is approved.
    pub fn write_settings(&self, ask: bool) -> Result<(), Blocked> {
        let config = self.agent.config();
        let file = self.project.workspace().join(config.settings);
        let mut ours = self.settings(ask);
        let events = || [&config.event].into_iter().chain(&config.after).copied();
        let mut approvals = Vec::new();
        edit(&file, |text| {
            let text = text.trim_start_matches('\u{feff}');
            let parsed = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text });
            let mut tree = Value::Object(parsed.map_err(io::Error::other)?);
            for event in events() {
                let group = ours["hooks"][event][0].take();
                let earlier = Entry::find(self.agent, event, &tree);
                let mut groups = tree["hooks"][event].as_array().cloned().unwrap_or_default();
                match earlier.map(|it| (it.group.0, it.handler.0)) {
                    Some((at, _)) if groups[at]["hooks"].get(1).is_none() => groups[at] = group,
                    Some((at, index)) => groups[at]["hooks"][index] = group["hooks"][0].clone(),
                    None => groups.push(group),
                }
                let mut added = config.needs.clone();
                added.insert("hooks".into(), json!({event: groups}));
                settings::merge(&mut tree, &added);
                approvals
                    .extend(Entry::find(self.agent, event, &tree).map(|it| it.approval(&file)));
            }
            Ok(format!("{tree:#}\n"))
        })?;
        if !matches!(config.trust, Some(Trust::Codex)) {
            return Ok(());
        }
        edit(&self.agent.locate(&self.project, "~/.codex/config.toml"), |text| {
            approvals
                .iter()
                .try_fold(text.to_owned(), |text, (key, hash)| approved(&text, key, hash))
        })
    }
}

/// Changes the text and not the tree, so that the user's comments stay.
fn approved(text: &str, key: &str, hash: &str) -> io::Result<String> {
    let recorded = |text: &str| {
        let tree: Value =
            toml::from_str(text).map_err(|_| io::Error::other("it is not valid TOML"))?;
        io::Result::Ok(tree["hooks"]["state"][key]["trusted_hash"].as_str().map(str::to_owned))
    };
    let new = match recorded(text)? {
        // Another workspace's entry may have the same hash.
        Some(old) => {
            let (before, rest) = text.split_at(text.find(key).unwrap_or(0));
            format!("{before}{}", rest.replacen(&old, hash, 1))
        }
        None => format!("{text}\n[hooks.state.{}]\ntrusted_hash = \"{hash}\"\n", Value::from(key)),
    };
    match recorded(&new) {
        Ok(Some(now)) if now == hash => Ok(new),
        _ => Err(io::Error::other("approve the hook under /hooks instead")),
    }
}

/// Replaces the file in one step. A link to it stays a link.
fn edit(path: &Path, change: impl FnOnce(&str) -> io::Result<String>) -> Result<(), Blocked> {
    let real = canonicalize_existing(path);
    let write = || {
        let text = change(&disk::default_if_missing(disk::read_text(&real))?)?;
        let dir = real.parent().unwrap_or(&real);
        fs::create_dir_all(dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(text.as_bytes())?;
        if let Ok(old) = real.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        Ok(draft.persist(&real).map(drop)?)
    };
    write().map_err(|source| Blocked::Install { path: path.to_owned(), source })
}
