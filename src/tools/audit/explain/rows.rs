//! A task's grants as rows of a table, each with where it came from.

use std::collections::HashSet;

use serde::Serialize;

use crate::admit::policy::{Access, BuiltIn, Derived, Granted, Grants, Origin};
use crate::contract::plan::Node;
use crate::contract::{Git, Layer, Location};
use crate::host::Host;
use crate::profiles::MountKind;
use crate::profiles::Right;
use crate::profiles::environment::inherited;
use crate::sandbox::Layout;
use crate::tools::audit::reach::{limit_words, shown};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Row {
    pub kind: &'static str,
    pub value: String,
    /// `FILE:LINE`, or the built-in profile.
    pub origin: String,
}

impl Row {
    pub fn new(kind: &'static str, value: impl ToString, origin: String) -> Self {
        Self { kind, value: value.to_string(), origin }
    }
}

fn line_or_default(at: Option<&Location>) -> String {
    at.map_or_else(|| "built-in: default".to_owned(), ToString::to_string)
}

/// The files and variables that the contract decides, and those that built-in profiles add.
pub fn of_layout(layout: &Layout, grants: &Grants, host: &Host) -> (Vec<Row>, Vec<Row>) {
    let (mut own, mut shared) = (Vec::new(), Vec::new());
    let show = |path| shown(path, &layout.workspace, &host.home);
    for mount in
        layout.mounts.iter().filter(|it| !matches!(it.kind, MountKind::Link(_) | MountKind::Dir))
    {
        let kind = mount.kind.name();
        let value = match &mount.kind {
            MountKind::Host { source, right: Right::Read, .. } if *source != mount.path => {
                show(source)
            }
            _ => show(&mount.path),
        };
        let is_own = !matches!(mount.origin, Origin::BuiltIn(_)) || mount.path == layout.workspace;
        (if is_own { &mut own } else { &mut shared }).push(Row::new(
            kind,
            value,
            mount.origin.to_string(),
        ));
    }
    for rule in layout.rules.names().patterns().iter().map(|pattern| &pattern.rule) {
        let kind = if rule.access == Access::Hide { "hide" } else { "protect" };
        own.push(Row::new(kind, show(&rule.path), rule.origin.to_string()));
    }
    for (kind, what, list) in [
        ("protect", "(and new files that the host obeys)", BuiltIn::Protected),
        ("hide", "(new `.env` and credential files)", BuiltIn::Secrets),
    ] {
        shared.push(Row::new(kind, what, Origin::BuiltIn(list).to_string()));
    }
    let (from_host, granted) =
        (inherited(host, grants), grants.env.iter().map(|it| it.value.as_str()));
    let granted: HashSet<_> = granted.collect();
    for name in
        layout.variables.keys().filter(|name| !name.to_str().is_some_and(|it| granted.contains(it)))
    {
        let profile = if from_host.contains_key(name) { "environment" } else { "toolchains" };
        shared.push(Row::new("variable", name.display(), format!("built-in: {profile}")));
    }
    shared.sort_by(|a, b| (&a.origin, a.kind).cmp(&(&b.origin, b.kind)));
    own.extend(
        layout
            .notes
            .iter()
            .chain(&layout.warnings)
            .map(|note| Row::new("note", note, String::new())),
    );
    (own, shared)
}

/// What the grants say with no look at the disk.
pub fn stated(node: &Node, Derived { grants, objections, .. }: &Derived) -> Vec<Row> {
    fn each<T: ToString>(kind: &'static str, list: &[Granted<T>]) -> Vec<Row> {
        list.iter().map(|it| Row::new(kind, it.value.to_string(), it.origin.to_string())).collect()
    }
    let keys = &node.sandbox;
    let mut rows = Vec::new();
    if let Some(off) = &keys.off {
        let what = "off: every file, host, variable and system call of the user's";
        rows.push(Row::new("sandbox", what, line_or_default(off.at.as_ref())));
    } else {
        rows.extend(each("connect", &grants.network));
        if grants.network.is_empty() {
            rows.push(Row::new("connect", "nothing", line_or_default(None)));
        }
        rows.extend(each("never connect", &grants.denied_network));
        rows.extend(each("secret", &grants.secrets));
        rows.extend(each("listen", &grants.listen));
        let passed = each("host variable", &grants.env).into_iter();
        rows.extend(passed.filter(|row| !grants.denied_env.contains(&row.value)));
        let git = keys.git.as_ref().filter(|git| git.value == Git::Commit);
        rows.extend(git.map(|git| Row::new("git", "commit", line_or_default(git.at.as_ref()))));
    }
    for layer in &node.environment.layers {
        rows.push(match layer {
            Layer::File(path) => {
                Row::new("env file", path.value.display(), line_or_default(path.at.as_ref()))
            }
            Layer::Set { name, .. } | Layer::Url { name, .. } => {
                Row::new("variable", name, "the contract".to_owned())
            }
        });
    }
    let at = line_or_default(keys.limits.as_ref().and_then(|limits| limits.at.as_ref()));
    let limits = limit_words(&grants.limits)
        .into_iter()
        .filter_map(|(name, set)| Some(format!("{name} {}", set?.1)));
    let limits = Some(limits.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty());
    rows.push(Row::new("limits", limits.unwrap_or_else(|| "none".to_owned()), at));
    let asks = objections.needs_trust.iter();
    rows.extend(asks.map(|ask| Row::new("above ceiling", &ask.value, ask.origin.to_string())));
    rows
}
