//! Where one node's grants are wider than another's.

use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;
use std::path::Path;

use super::{Change, Kind};
use crate::admit::policy::{Access, BuiltIn, Granted, Grants, Origin};
use crate::contract::plan::Node;
use crate::contract::{Destination, Git, Requests, SecretGrant, Target};
use crate::paths::Within;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::reach::{EffectiveAccess, limit_words, line};
use crate::variables::is_harmless;

/// Grants, with the contract that they are from.
pub type Held<'a> = (&'a ContractAnalysis<'a>, &'a Grants);

pub(super) fn compare<'a>(before: Held, after: Held<'a>, node: &'a Node) -> Vec<Change<'a>> {
    let (old, new, keys) = (before.1, after.1, &node.sandbox);
    let at = keys.limits.as_ref().and_then(|limits| limits.at.as_ref());
    let (was, now) = (limit_words(&old.limits), limit_words(&new.limits));
    let limits = was.into_iter().zip(now).filter_map(|((name, was), (_, now))| {
        raised(&format!("The limit `{name}`"), was, now, |(_, words)| words)
    });
    let mut changes: Vec<_> =
        limits.map(|what| Change::new(Kind::ProtectionRemoved, what, at)).collect();
    changes.extend(beyond(before, after, node));
    changes
}

/// The same, without the limits.
pub(super) fn beyond<'a>(before: Held, after: Held<'a>, node: &'a Node) -> Vec<Change<'a>> {
    let (old, new, keys) = (before.1, after.1, &node.sandbox);
    let mut changes = Vec::new();
    if old.unconfined || new.unconfined {
        let at = keys.off.as_ref().and_then(|off| off.at.as_ref());
        if !old.unconfined {
            changes.push(Change::new(Kind::GrantWidened, "Runs with no sandbox", at));
        }
        return changes;
    }
    changes.extend(paths(before, after));
    changes.extend(patterns(before, after));
    let mut widened = |what: String, at| changes.push(Change::new(Kind::GrantWidened, what, at));
    for to in added(&old.network, &new.network) {
        // A secret for a registry goes with an upload only under `publish:`, whatever else is listed.
        let lends_secret = to.value.requests == Requests::Publish && !new.secrets.is_empty();
        if lends_secret || !is_covered(&to.value, old.network.iter().map(|it| &it.value)) {
            widened(format!("Can connect to `{}`", to.value), line(&to.origin));
        }
    }
    for name in added(&old.env, &new.env).filter(|name| !is_harmless(&name.value)) {
        widened(format!("Can see the host's variable `{}`", name.value), line(&name.origin));
    }
    for secret in added(&old.secrets, &new.secrets) {
        // A task that could see the variable could send it wherever it could connect.
        let SecretGrant { name, to } = &secret.value;
        let could = old.env.iter().any(|it| it.value == *name)
            && is_covered(to, old.network.iter().map(|it| &it.value));
        if !could && !old.secrets.iter().any(|it| it.value.covers(&secret.value)) {
            widened(format!("Can use the secret `{name}` on `{to}`"), line(&secret.origin));
        }
    }
    for port in added(&old.listen, &new.listen) {
        widened(format!("Can listen on the host's port {}", port.value), line(&port.origin));
    }
    for (noun, old, new) in
        [("socket", &old.sockets, &new.sockets), ("device", &old.devices, &new.devices)]
    {
        for path in
            added(old, new).filter(|path| !old.iter().any(|it| path.value.is_within(&it.value)))
        {
            widened(
                format!("Can use the {noun} `{}`", after.0.shown(&path.value)),
                line(&path.origin),
            );
        }
    }
    if (old.git, new.git) == (Git::Read, Git::Commit) {
        widened("Can commit".to_owned(), keys.git.as_ref().and_then(|git| git.at.as_ref()));
    }
    changes
}

/// How a bound was raised or removed, if it was.
pub fn raised<T: Ord>(
    name: &str,
    old: Option<T>,
    new: Option<T>,
    show: impl Fn(T) -> String,
) -> Option<String> {
    match (old?, new) {
        (old, None) => Some(format!("{name} was {}, and is gone", show(old))),
        (old, Some(new)) if new > old => {
            Some(format!("{name} was {}, and is {}", show(old), show(new)))
        }
        _ => None,
    }
}

fn added<'a, T: Eq + Hash>(
    old: &[Granted<T>],
    new: &'a [Granted<T>],
) -> impl Iterator<Item = &'a Granted<T>> + use<'a, T> {
    let known: HashSet<_> = old.iter().map(|entry| &entry.value).collect();
    Vec::from_iter(new.iter().filter(|entry| !known.contains(&entry.value))).into_iter()
}

/// Two entries may cover one between them, a port each.
pub fn is_covered<'a>(
    to: &Destination,
    list: impl Iterator<Item = &'a Destination> + Clone,
) -> bool {
    let has = |to: &Destination| list.clone().any(|entry| entry.covers(to));
    let on = |port: &u16| has(&Destination { port: Some(*port), ..to.clone() });
    has(to) || to.target != Target::Public && to.ports().iter().all(on)
}

/// Reach changes only where one of the two has a rule, so those paths are all that need comparing.
fn paths<'a>((before, old): Held, (after, new): Held<'a>) -> Vec<Change<'a>> {
    fn rules(grants: &Grants) -> impl Iterator<Item = (&Path, Access)> {
        grants.paths.all().iter().map(|rule| (rule.path.as_path(), rule.access))
    }
    let bytes = |(path, access): (&Path, Access)| (path.as_os_str().to_owned(), access);
    if rules(old).map(bytes).eq(rules(new).map(bytes))
        && old.paths.without_denials().count() == new.paths.without_denials().count()
        && old.paths.names() == new.paths.names()
    {
        return Vec::new();
    }
    let mut changes = Vec::new();
    let mut enclosing: Vec<(&Path, (EffectiveAccess, EffectiveAccess))> = Vec::new();
    for path in BTreeSet::from_iter(rules(old).chain(rules(new)).map(|(path, _)| path)) {
        let levels @ (was, now) = (before.reach(old, path), after.reach(new, path));
        while enclosing.pop_if(|(above, _)| !path.is_within(above)).is_some() {}
        let is_told = enclosing.last().is_some_and(|(_, above)| *above == levels);
        enclosing.push((path, levels));
        if now <= was || is_told || has_left_the_contract((before, old), after, path) {
            continue;
        }
        let shown = match after.shown(path) {
            dot if dot == "." => "the whole workspace".to_owned(),
            other => format!("`{other}`"),
        };
        let own = new.paths.nearest(path).filter(|rule| rule.path == path);
        let was_restricted =
            old.paths.at(path).iter().any(|rule| !rule.access.grants())
                || old.paths.names().covering(path).iter().any(|(at, it)| {
                    *at == path && it.rule.origin != Origin::BuiltIn(BuiltIn::Secrets)
                });
        let what = match now {
            EffectiveAccess::Write => format!("Can write {shown}"),
            EffectiveAccess::Read => format!("Can read {shown}"),
            EffectiveAccess::Unlisted | EffectiveAccess::Hidden => {
                format!("No longer has {shown} hidden")
            }
        };
        let kind = if was_restricted { Kind::ProtectionRemoved } else { Kind::GrantWidened };
        changes.push(Change::new(kind, what, own.and_then(|rule| line(&rule.origin))));
    }
    changes
}

/// The patterns whose place no other pattern, and no rule for their whole directory, has taken.
fn patterns<'a>((_, old): Held, (after, new): Held<'a>) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    for pattern in old.paths.names().patterns() {
        let (word, level) = match pattern.rule.access {
            Access::Hide => ("hidden", EffectiveAccess::Hidden),
            _ => ("protected", EffectiveAccess::Read),
        };
        let mut grants = new.paths.beneath(&pattern.base).iter().map(|rule| &rule.path);
        let is_shut = after.reach(new, &pattern.base) <= level
            && grants.all(|path| after.reach(new, path) <= level);
        if !is_shut && !new.paths.names().patterns().iter().any(|it| it.includes(pattern)) {
            let what = format!("No longer has `{}` {word}", after.shown(&pattern.rule.path));
            changes.push(Change::new(Kind::ProtectionRemoved, what, None));
        }
    }
    changes
}

/// A file is protected for being part of the contract only while it is.
fn has_left_the_contract((before, old): Held, after: &ContractAnalysis, path: &Path) -> bool {
    let is_in = |it: &ContractAnalysis| {
        it.whole.plan.contract_files.iter().any(|file| it.workspace().join(file) == path)
    };
    let by_default =
        old.paths.nearest(path).is_some_and(|rule| matches!(rule.origin, Origin::BuiltIn(_)));
    let is_found =
        crate::contract::FILE_NAMES.iter().any(|name| after.workspace().join(name) == path);
    by_default && !is_found && is_in(before) && !is_in(after)
}
