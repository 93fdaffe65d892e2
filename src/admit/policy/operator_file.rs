//! Finds and reads the operator's policy files and the organisation's packs.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::operator::{Allowance, Ceiling, Consent};
use super::org::OrgPolicy;
use super::secret_source::SecretPolicy;
use super::{Access, Operator, PathRule, PatternRule, SecretSource, absolute};
use crate::admit::gate::Reason;
use crate::contract::yaml::{self, Fields, Item};
use crate::contract::{
    Diagnostic, Diagnostics, Located, Requests, SecretGrant, Source, destination, variable_name,
};
use crate::guarantee::Guarantee;
use crate::host::{Host, canonicalize_existing};

const PACK: &str = ".ota/org-policy.yaml";
const STOPS: [(&str, Reason); 2] =
    [("policy_denied", Reason::PolicyDenied), ("prohibited", Reason::Prohibited)];

/// Where the policy for one workspace comes from.
pub struct Sources<'a> {
    pub host: &'a Host,
    pub workspace: &'a Path,
    /// Each `--policy`.
    pub named: &'a [PathBuf],
    /// The monorepo members in play, each of which may have a pack of its own.
    pub members: &'a [&'a Path],
    /// The revision that the contract came from, whose packs apply too.
    pub revision: Option<&'a dyn Source>,
}

impl Operator {
    /// Every fault of every file, or what they all say together.
    pub fn load(sources: &Sources) -> Result<Self, Diagnostics> {
        let (mut operator, mut faults) = (Self::default(), Diagnostics::default());
        let mut note =
            |read: Result<(), Diagnostics>| read.unwrap_or_else(|found| faults.merge(found));
        for dir in [Path::new(Host::SYSTEM_CONFIG), &sources.host.config] {
            for file in ["policy.yaml", "policy.yml"].map(|name| dir.join(name)) {
                if is_present(&file) {
                    note(operator.add_file(&file, sources));
                }
                operator.places.push(file);
            }
        }
        for file in sources.named {
            let file = sources.host.cwd.join(file);
            note(operator.add_file(&file, sources));
            operator.places.push(file);
        }
        let members = sources.members.iter().filter(|member| !member.as_os_str().is_empty());
        let members = members.map(|member| sources.workspace.join(member));
        for dir in members.chain(sources.workspace.ancestors().map(Path::to_owned)) {
            note(operator.add_packs(&dir, sources));
        }
        if faults.errors.is_empty() { Ok(operator) } else { Err(faults) }
    }

    fn add_file(&mut self, path: &Path, sources: &Sources) -> Result<(), Diagnostics> {
        let only_denies = passes_through(path, sources.workspace, 0);
        self.files.extend(path.is_file().then(|| canonicalize_existing(path)));
        let name = shown(path, sources.workspace);
        let mut hash = self.hash.take();
        let mut file = PolicyFile { operator: self, sources, path, only_denies };
        let typed = |top: Item| top.fields(|keys| file.read(keys));
        let read = read_yaml(path, &name, only_denies, &mut hash, typed);
        self.hash = hash;
        read
    }

    fn add_packs(&mut self, dir: &Path, sources: &Sources) -> Result<(), Diagnostics> {
        let path = dir.join(PACK);
        let read = |top: Item| OrgPolicy::read(top, sources.workspace, &sources.host.home);
        if is_present(&path) {
            let name = shown(&path, sources.workspace);
            self.org.push(read_yaml(&path, &name, true, &mut self.hash, read)?);
            self.files.extend(
                Some(canonicalize_existing(&path))
                    .filter(|file| !file.starts_with(sources.workspace.join(".ota"))),
            );
        }
        self.places.push(path);
        self.add_revision_pack(dir, sources)
    }

    /// Adds the pack that the revision has in `dir`, whatever the disk has there.
    pub fn add_revision_pack(&mut self, dir: &Path, sources: &Sources) -> Result<(), Diagnostics> {
        let read = |top: Item| OrgPolicy::read(top, sources.workspace, &sources.host.home);
        match sources.revision.map(|revision| revision.read(dir, PACK.as_ref())) {
            Some(Ok(found)) => {
                let name = shown(&dir.join(PACK), sources.workspace);
                add_to_hash(&mut self.hash, &found.bytes);
                self.org.push(yaml::read(&name, &found.bytes, read)?)
            }
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                return Err(unreadable(PACK, &error));
            }
            _ => {}
        }
        Ok(())
    }
}

/// A dangling link, or a file in a directory that cannot be searched, is present and unreadable.
fn is_present(path: &Path) -> bool {
    let is_absent = |error: io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    };
    !path.symlink_metadata().is_err_and(is_absent)
}

fn shown(path: &Path, workspace: &Path) -> String {
    path.strip_prefix(workspace).unwrap_or(path).display().to_string()
}

/// Whether a task could have chosen what `path` holds, by writing it or a link on the way to it.
fn passes_through(path: &Path, workspace: &Path, hops: u8) -> bool {
    let leads_through = |link: &Path| {
        let (Ok(target), Some(dir)) = (link.read_link(), link.parent()) else { return false };
        canonicalize_existing(dir).starts_with(workspace)
            || passes_through(&dir.join(target), workspace, hops + 1)
    };
    hops > 40
        || canonicalize_existing(path).starts_with(workspace)
        || path.ancestors().any(leads_through)
}

/// The hash of one file is that file's. Each further file is hashed behind the hash so far.
fn add_to_hash(hash: &mut Option<String>, bytes: &[u8]) {
    let earlier = hash.as_deref().unwrap_or_default().as_bytes();
    *hash = Some(format!("sha256:{}", crate::digest::sha256(&[earlier, bytes].concat())));
}

fn unreadable(name: &str, error: &io::Error) -> Diagnostics {
    let fix = "nothing runs until it can be read, since it may deny something";
    Diagnostic::of_file(name, &format!("this policy cannot be read: {error}"), fix).into()
}

/// A file that a task may have `planted` can be a pipe that never ends, or a link to a secret that
/// a message would quote.
fn read_yaml<T>(
    path: &Path,
    name: &str,
    planted: bool,
    hash: &mut Option<String>,
    typed: impl FnOnce(Item) -> T,
) -> Result<T, Diagnostics> {
    let mut bytes = Vec::new();
    let mut read = || {
        if planted && !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path)?.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)
    };
    read().map_err(|error| unreadable(name, &error))?;
    add_to_hash(hash, &bytes);
    yaml::read(name, &bytes, typed).map_err(|faults| {
        match planted && path.ancestors().any(Path::is_symlink) {
            true => unreadable(
                name,
                &io::Error::other("it is a link to a file that is no valid policy"),
            ),
            false => faults,
        }
    })
}

/// The paths of a list that the operator denies, made absolute, and its patterns.
pub(super) fn denials(
    list: Item,
    access: Access,
    workspace: &Path,
    home: &Path,
) -> (Vec<Located<PathBuf>>, Vec<PatternRule>) {
    let (mut paths, mut patterns) = (Vec::new(), Vec::new());
    for entry in list.restrictions(Path::new("")) {
        let rules = PatternRule::of(&PathRule::denial(access, &entry), workspace, home);
        if rules.is_empty() {
            paths.push(entry.with(absolute(&entry.value, workspace, home)));
        }
        patterns.extend(rules);
    }
    (paths, patterns)
}

/// A command, written as a list of words or as a line for the shell.
fn argv(command: Item) -> Option<Vec<String>> {
    match command.present() {
        Some(list) if list.is_list() => Some(list.strings()).filter(|argv| !argv.is_empty()),
        _ => command.string().map(|script| vec!["/bin/sh".into(), "-c".into(), script]),
    }
}

struct PolicyFile<'a> {
    operator: &'a mut Operator,
    sources: &'a Sources<'a>,
    path: &'a Path,
    only_denies: bool,
}

impl PolicyFile<'_> {
    fn read(&mut self, keys: &Fields) {
        keys.get("version").choice(&[("1", ())]);
        keys.get("deny").fields(|keys| self.read_denials(keys));
        self.operator.stop_on.extend(keys.get("stop_on").list(|item| item.choice(&STOPS)));
        let ceiling = keys.get("ceiling").optional_fields(|keys| self.consent(keys));
        self.operator
            .ceilings
            .extend(ceiling.map(|consent| Ceiling { consent, only_lowers: self.only_denies }));

        let secrets: Vec<_> = keys.get("secrets").entries().map(|item| self.secret(item)).collect();
        self.operator.secrets.extend(secrets);

        let consents @ [allow, waive, approvers, notify] =
            ["allow", "waive", "approvers", "notify"].map(|key| keys.get(key));
        let allowed = allow.list(|item| item.fields(|keys| self.allowance(keys)));
        let guarantees = Guarantee::ALL.into_iter().chain([Guarantee::Secrets]);
        let guarantees: Vec<_> = guarantees.map(|one| (one.name(), one)).collect();
        let waived = waive.list(|item| item.choice(&guarantees));
        let notify = argv(notify);
        let beside = self.path.parent().unwrap_or(self.path);
        let signers = |item: Item| {
            let file = absolute(&item.required().path()?.value, beside, &self.sources.host.home);
            if !self.only_denies && passes_through(&file, self.sources.workspace, 0) {
                item.error(
                    "this file of signers is inside the workspace",
                    "keep it where no task can write",
                );
            }
            Some((item.key().to_owned(), canonicalize_existing(&file)))
        };
        let groups: Vec<_> = approvers.entries().filter_map(signers).collect();
        if self.only_denies {
            let ignored = consents.into_iter().filter_map(Item::present).map(|item| {
                format!(
                    "`{}` is ignored: a policy inside the workspace can only deny ({})",
                    item.key(),
                    item.at()
                )
            });
            return self.operator.notes.extend(ignored);
        }
        self.operator.allowed.extend(allowed);
        self.operator.waived.extend(waived);
        self.operator.notify.extend(notify);
        for (group, file) in groups {
            self.operator.files.push(file.clone());
            self.operator.approvers.entry(group).or_default().push(file);
        }
    }

    fn path(&self, item: Item) -> Option<Located<PathBuf>> {
        let written =
            item.parsed_by(|text| match text.contains(['*', '?']) || text.is_empty() {
                true => Err("name one file or folder; only `deny` takes wildcards"),
                false => {
                    crate::pattern::check_unexpanded(text.as_ref()).map(|()| PathBuf::from(text))
                }
            })?;
        Some(written.with(absolute(
            &written.value,
            self.sources.workspace,
            &self.sources.host.home,
        )))
    }

    fn secret(&self, item: Item) -> SecretPolicy {
        let name = item.key().to_owned();
        if variable_name(&name).is_err() {
            item.error(
                &format!("`{name}` is not the name of a variable"),
                "name it as `secrets` does, without the host",
            );
        }
        item.fields(|keys| {
            let (file, command) = (keys.get("file"), keys.get("command"));
            let beside = self.path.parent().unwrap_or(self.path);
            let path = file.path().map(|path| absolute(&path.value, beside, &self.sources.host.home));
            let source = match (path, argv(command)) {
                (None, None) => None,
                _ if self.only_denies || name == SecretGrant::LOGIN => {
                    item.error("this secret cannot have a source here", "leave only `hosts`: a login comes from the tool's settings, and a policy inside the workspace can only deny");
                    None
                }
                (Some(_), Some(_)) => {
                    item.error("a secret has one source", "keep `file` or `command`");
                    None
                }
                (Some(path), None) if passes_through(&path, self.sources.workspace, 0) => {
                    file.error("this secret's file is inside the workspace", "keep it where no task can read or write");
                    None
                }
                (Some(path), None) => Some(SecretSource::File(path)),
                (None, Some(argv)) => Some(SecretSource::Command(argv)),
            };
            let hosts = keys.get("hosts").optional_list(|host| Some(host.parsed_by(SecretGrant::host)?.value));
            SecretPolicy { name, source, hosts, at: Some(item.key_at().clone()) }
        })
    }

    fn read_denials(&mut self, keys: &Fields) {
        let (workspace, home) = (self.sources.workspace, &self.sources.host.home);
        let mut patterns = Vec::new();
        // A grant may name the path by either spelling.
        let mut paths = |key, access| {
            let (literal, wild) = denials(keys.get(key), access, workspace, home);
            patterns.extend(wild);
            let both = |path: Located<PathBuf>| {
                [
                    Some(path.with(canonicalize_existing(&path.value)))
                        .filter(|real| *real != path),
                    Some(path),
                ]
            };
            literal.into_iter().flat_map(both).flatten().collect::<Vec<_>>()
        };
        let (read, write) = (paths("read", Access::Hide), paths("write", Access::Protect));
        let deny = &mut self.operator.deny;
        deny.patterns.extend(patterns);
        deny.read.extend(read);
        deny.write.extend(write);
        deny.tasks.extend(keys.get("tasks").list(|item| Some(item.locate(item.string()?))));
        deny.network.extend(keys.get("network").list(|item| {
            let to = destination(item)?;
            if let Requests::Only(_) = to.value.requests {
                item.error(
                    "single requests cannot be denied",
                    "deny the host, or list the requests that may pass under `ceiling.network`",
                );
            }
            Some(to)
        }));
        deny.env.extend(keys.get("env").list(|item| item.parsed_by(variable_name)));
    }

    /// `None` when the entry is about another workspace.
    fn allowance(&self, keys: &Fields) -> Option<Allowance> {
        let scope = keys.get("workspace").present().and_then(|item| {
            item.required().parsed_by(|text| match text.starts_with(['/', '~']) {
                true => Ok(canonicalize_existing(&absolute(
                    text.as_ref(),
                    Path::new("/"),
                    &self.sources.host.home,
                ))),
                false => Err("write an absolute path"),
            })
        });
        let allowance = Allowance {
            tasks: keys.get("tasks").optional_list(Item::string),
            consent: self.consent(keys),
        };
        scope
            .is_none_or(|scope| self.sources.workspace.starts_with(scope.value))
            .then_some(allowance)
    }

    fn consent(&self, keys: &Fields) -> Consent {
        let paths = |key| keys.get(key).optional_list(|item| Some(self.path(item)?.value));
        Consent {
            read: paths("read"),
            write: paths("write"),
            network: keys.get("network").optional_list(|item| Some(destination(item)?.value)),
            listen: keys.get("listen").optional_list(Item::number),
            sockets: paths("sockets"),
            devices: paths("devices"),
            env: keys.get("env").optional_list(|item| Some(item.parsed_by(variable_name)?.value)),
            secrets: keys.get("secrets").optional_list(|item| Some(item.parsed()?.value)),
            unconfined: keys.get("unconfined").flag(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_policy_is_faulted_by_name_or_read() {
        let policy = "ceiling: {network: ['registry:npm', '*.a.test:1']}\nwaive: [network]\n\
            allow:\n  - {workspace: ~/é, tasks: [t], env: [A], listen: [80], write: [../b]}\n\
            secrets: {A: {file: /k, hosts: [a.test]}, B: {command: [c]}}\n\
            deny:\n  read: [~/.ssh]\napprovers: {g: signers}\n";
        let (host, path) = (&Host::current().unwrap(), Path::new("policy.yaml"));
        let workspace = Path::new("/w");
        let sources = &Sources { host, workspace, named: &[], members: &[], revision: None };
        crate::fuzz::bytes(&[policy], 3000, |bytes| {
            let operator = &mut Operator::default();
            let mut file = PolicyFile { operator, sources, path, only_denies: false };
            yaml::read("policy.yaml", bytes, |top| top.fields(|keys| file.read(keys)))
                .inspect_err(|faults| assert!(faults.to_string().contains("policy.yaml")))
                .is_ok()
        });
    }
}
