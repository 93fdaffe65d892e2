//! The types of `policies/toolchains.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::host::Host;
use crate::profiles::redact::Format;

pub static TOOLCHAINS: LazyLock<Toolchains> = builtin!("toolchains");

type Text = &'static str;
pub type Templates = BTreeMap<Text, Text>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Toolchains {
    pub dirs: BTreeMap<Text, Place>,
    pub profiles: Vec<Profile>,
    pub made_first: BTreeMap<Text, Vec<Text>>,
    pub programs: Programs,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Profile {
    pub name: Text,
    /// Nothing of it is looked for in a task that has neither its markers nor a network.
    pub on_demand: bool,
    pub markers: Vec<Text>,
    pub on_path: Vec<Place>,
    pub registries: Vec<Text>,
    pub installs: Vec<Place>,
    pub settings: Vec<Settings>,
    pub system_settings: Vec<Settings>,
    pub workspace_settings: Vec<Settings>,
    pub root_settings: Vec<Settings>,
    pub choices_above: Vec<Text>,
    pub settings_above: Vec<Settings>,
    pub left_out: Vec<Place>,
    pub logins: Vec<(Place, super::logins::Kind)>,
    pub mirror_variables: Vec<Text>,
    pub private: Vec<Place>,
    pub local_mirrors: Vec<Text>,
    pub offline: Templates,
    pub fallback: Templates,
    pub moved_home: Templates,
    pub patches: Vec<Patch>,
    pub locks: Vec<Place>,
    pub caches: Vec<Cache>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Settings {
    pub path: Place,
    pub format: Format,
    #[serde(default)]
    pub only: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Cache {
    pub name: Text,
    pub path: Option<Place>,
    pub lend: bool,
    pub written: bool,
    pub recorded: bool,
    pub displaces: Templates,
    pub seed: Option<Seed>,
    pub set: Templates,
    pub offline: Templates,
    pub add: BTreeMap<Place, String>,
    pub user_site: Option<Place>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Seed {
    pub link: Vec<Text>,
    pub git: bool,
    pub link_at_depth: Option<usize>,
    pub only: Vec<Text>,
    pub skip: Vec<Text>,
    pub copy: Vec<Text>,
    pub copy_beside: Option<Text>,
    pub most: Option<usize>,
    pub watch: Vec<Place>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Programs {
    pub system: Vec<&'static Path>,
    pub linking: Vec<&'static Path>,
    pub variables: Vec<Text>,
    pub lists: Vec<Text>,
    pub managers: Vec<Place>,
    pub choices: Vec<Place>,
    pub parts: Vec<Text>,
    pub signatures: Vec<Text>,
    pub packages: Vec<&'static Path>,
    pub personal: Vec<Text>,
    pub settings: Vec<Settings>,
    pub shared: Vec<Place>,
    pub closed: Vec<Place>,
}

/// Variables and files that make a tool do without what the sandbox lacks.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Patch {
    pub needs: Option<Place>,
    pub unless: Option<Sign>,
    pub set: Templates,
    pub files: BTreeMap<Place, Text>,
}

/// A line of a file at the workspace's root, which starts with `after` and `has` one of some words.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Sign {
    pub file: Text,
    pub after: Text,
    pub has: Vec<Text>,
}

/// A path that may begin with `~` or with a variable of `dirs`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent, bound(deserialize = "'de: 'static"))]
pub struct Place(pub Text);

impl Place {
    pub fn on(self, host: &Host) -> PathBuf {
        self.expand(&host.home, Some(host))
    }

    /// Where it is when no variable moves it.
    pub fn under(self, home: &Path) -> PathBuf {
        self.expand(home, None)
    }

    /// The variable that moves it on this host, with its value.
    pub fn moved_by(self, host: &Host) -> Option<(Text, &Path)> {
        let (name, default) = self.variable()?;
        chosen(host, name).map(|value| (name, value)).or_else(|| default.moved_by(host))
    }

    fn variable(self) -> Option<(Text, Self)> {
        let name = self.0.strip_prefix('$')?.split('/').next()?;
        Some((name, *TOOLCHAINS.dirs.get(name)?))
    }

    fn expand(self, home: &Path, host: Option<&Host>) -> PathBuf {
        let (first, rest) = self.0.split_once('/').unwrap_or((self.0, ""));
        let mut path = match self.variable() {
            Some((name, default)) => match host.and_then(|host| chosen(host, name)) {
                Some(value) => value.to_owned(),
                None => default.expand(home, host),
            },
            None if first == "~" => home.to_owned(),
            None => return self.0.into(),
        };
        if !rest.is_empty() {
            path.push(rest);
        }
        path
    }
}

fn chosen<'a>(host: &'a Host, name: &str) -> Option<&'a Path> {
    host.variable(name).map(Path::new).filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_moves_a_place_on_the_host_only() {
        let variables = [("GOPATH".into(), "/srv/go".into())].into();
        let host = Host { variables, home: "/h".into(), ..Host::current().unwrap() };
        assert_eq!(Place("$GOMODCACHE/x").on(&host), Path::new("/srv/go/pkg/mod/x"));
        assert_eq!(Place("$GOMODCACHE/x").under(&host.home), Path::new("/h/go/pkg/mod/x"));
        assert_eq!(Place("$GOMODCACHE").moved_by(&host), Some(("GOPATH", Path::new("/srv/go"))));
    }

    #[test]
    fn every_variable_in_the_data_has_a_default() {
        let data = include_str!(concat!(env!("OUT_DIR"), "/toolchains.json"));
        for rest in data.split('$').skip(1) {
            let name = rest.split(['/', '"']).next().unwrap();
            assert!(TOOLCHAINS.dirs.contains_key(name), "{name}");
        }
    }
}
