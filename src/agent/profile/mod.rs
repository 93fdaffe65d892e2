//! What a known agent needs to work in the shell: its API, its settings without their credentials,
//! and a directory of its own that lasts.

mod credentials;
mod data;
mod home;
mod own_sandbox;
mod scripts;
mod store;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use credentials::Credential;
use data::{AgentDir, File, Profile};
use own_sandbox::Overruled;
use scripts::Script;
use serde_json::{Map, Value};
use store::Store;

use crate::admit::gate::quoted;
use crate::admit::policy::absolute;
use crate::contract::{Located, SandboxKeys, SecretGrant, dotenv, variable_name};
use crate::egress::secrets::{self, oauth::Oauth};
use crate::host::Host;
use crate::profiles::settings;
use crate::{disk, glob};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no profile `{name}`; {fix}")]
    Unknown { name: String, fix: String },
    #[error("{} is not a valid profile: {why}", path.display())]
    Invalid { path: PathBuf, why: String },
    #[error("cannot read {}: {source}. The agent does not start without it, since it may hold a guard", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("`{0}` must be a URL with one host, as in https://gateway.example.com")]
    Url(String),
    #[error(transparent)]
    Secret(#[from] secrets::Error),
}

impl Error {
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Read { path: path.to_owned(), source }
    }

    fn url(name: &str) -> Self {
        Self::Url(name.to_owned())
    }
}

/// One of the user's files, on its way to the agent.
struct Copy {
    /// Its directory, in the profile's order.
    dir: usize,
    name: String,
    file: File,
    source: PathBuf,
    exists: bool,
    /// It is a login that the sandbox wrote, now or at an earlier start.
    is_from_inside: bool,
    /// A login that was made inside, and is to be moved to `source`.
    adopted: Option<Value>,
    /// With the real credentials.
    tree: Value,
}

/// A profile, filled from the user's variables and files for one workspace.
pub struct Agent {
    profile: Profile,
    store: Store,
    /// Where the user has each of the profile's directories.
    dirs: Vec<PathBuf>,
    copies: Vec<Copy>,
    /// Each with the name of its secret, unless it is withheld.
    credentials: Vec<(Credential, Option<String>)>,
    /// Variables that exist only to carry a secret to the relay.
    carriers: Vec<String>,
    logins: Vec<Oauth>,
    overruled: Vec<Overruled>,
    scripts: Vec<Script>,
    notes: Vec<String>,
}

impl Agent {
    /// Adds the profile's grants to the operator's `keys`, and to `host` a variable for each secret
    /// that comes from a file. It changes nothing on the disk.
    pub fn new(
        name: &str,
        host: &mut Host,
        workspace: &Path,
        keys: &mut SandboxKeys,
    ) -> Result<Self, Error> {
        let profile = Profile::named(name, host)?;
        let place = |dir: &AgentDir| dir.moved(host).unwrap_or_else(|| host.home.join(&dir.path));
        let dirs = profile.dirs.iter().map(place).collect();
        let store = Store::of(host, workspace, name);
        let (copies, credentials, carriers, logins, overruled, scripts, notes) = Default::default();
        let mut agent = Self {
            profile,
            store,
            dirs,
            copies,
            credentials,
            carriers,
            logins,
            overruled,
            scripts,
            notes,
        };
        agent.read_variables(host)?;
        agent.read_files(host, workspace, keys)?;
        agent.find_scripts(host, workspace, keys);
        let outside = host.outside(workspace);
        let mut found = credentials::find(&agent.profile, &outside, &mut agent.copies)?;
        if found.credentials.iter().all(|it| it.hosts.is_empty()) && agent.adopt_logins() {
            found = credentials::find(&agent.profile, &outside, &mut agent.copies)?;
        }
        found.network.extend(agent.profile.network.clone());
        agent.logins = found.logins;
        agent.broker(found.credentials, host, keys);
        let is_secret =
            |name: &String| keys.secrets.iter().flatten().any(|it| it.value.name == *name);
        found.variables.retain(|name| !is_secret(name));
        extend(&mut keys.env, found.variables);
        extend(&mut keys.network, found.network);
        Ok(agent)
    }

    /// Where the workspace's settings would switch on the agent's own sandbox, gives it the flags that
    /// outrank them. That takes a command that starts with the program `name`.
    pub fn amend(&mut self, name: &str, argv: &mut Vec<OsString>) {
        let is_agent = argv.first().is_some_and(|program| Path::new(program).ends_with(name));
        self.overruled.dedup_by(|a, b| a.file == b.file);
        for Overruled { file, flags } in self.overruled.drain(..) {
            let fix = match (flags.is_empty(), is_agent) {
                (true, _) => "switch it off there".to_owned(),
                (false, false) => {
                    format!("start `{name}` with {}", quoted(flags.iter().map(String::as_str)))
                }
                (false, true) => {
                    argv.splice(1..1, flags.into_iter().map(OsString::from));
                    continue;
                }
            };
            let file = file.display();
            self.notes.push(format!(
                "{file} switches on the agent's own sandbox, which cannot be built in here: {fix}"
            ));
        }
    }

    pub fn logins(&self) -> &[Oauth] {
        &self.logins
    }

    /// What the user should know before the agent starts.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn find_scripts(&mut self, host: &Host, workspace: &Path, keys: &SandboxKeys) {
        for copy in self.copies.iter().filter(|copy| !copy.file.login) {
            let guards = &self.profile.guards;
            self.scripts.extend(scripts::find(
                &copy.tree,
                &copy.source,
                guards,
                workspace,
                &host.home,
            ));
        }
        let granted = keys.read.iter().chain(&keys.write).flatten();
        let granted = granted.map(|it| absolute(&it.value, workspace, &host.home));
        let shown = Vec::from_iter(granted.chain(self.dirs.clone()));
        for Script { path, named_in, .. } in self.scripts.iter().filter(|it| !it.is_program) {
            if path.starts_with(&host.home) && !shown.iter().any(|dir| path.starts_with(dir)) {
                let (path, named_in) = (path.display(), named_in.display());
                self.notes.push(format!(
                    "{named_in} names {path}, which is no program and may hold a secret: add --read {path} if it is needed"
                ));
            }
        }
    }

    fn read_variables(&self, host: &mut Host) -> Result<(), Error> {
        for (dir, real) in self.profile.dirs.iter().zip(&self.dirs) {
            let Some(path) = dir.variables.as_ref().map(|name| real.join(name)) else { continue };
            let text = path.canonicalize().and_then(|real| disk::read_text(&real));
            let text = disk::default_if_missing(text).map_err(Error::at(&path))?;
            let invalid = |line| io::Error::other(format!("line {line} is not NAME=VALUE"));
            for it in dotenv::parse(&text).map_err(invalid).map_err(Error::at(&path))? {
                host.variables.entry(it.name.into()).or_insert(it.value.into());
            }
        }
        Ok(())
    }

    fn read_files(
        &mut self,
        host: &Host,
        workspace: &Path,
        keys: &mut SandboxKeys,
    ) -> Result<(), Error> {
        for (index, (dir, real)) in self.profile.dirs.iter().zip(&self.dirs).enumerate() {
            for (pattern, file) in &dir.files {
                for name in names(real, pattern)? {
                    let is_beside = file.beside && dir.moved(host).is_none();
                    let mut source = if is_beside { &host.home } else { real }.join(&name);
                    let is_from_inside = file.login && !source.exists();
                    if is_from_inside {
                        source = self.store.login(&name);
                    }
                    let tree = match file.login && self.store.has_logged_out(&dir.path, &source) {
                        true => None,
                        false => settings::read(&source).map_err(Error::at(&source))?,
                    };
                    let (exists, mut tree) = (tree.is_some(), tree.unwrap_or(Map::new().into()));
                    self.overruled.extend(file.sandbox.carry_over(&tree, workspace, keys)?);
                    narrow(&mut tree, file, &[workspace, real]);
                    let (dir, file, adopted) = (index, file.clone(), None);
                    self.copies.push(Copy {
                        dir,
                        name,
                        file,
                        source,
                        exists,
                        is_from_inside,
                        adopted,
                        tree,
                    });
                }
            }
        }
        Ok(())
    }

    /// Takes over the logins that were made inside. Call it only when the user has no credential of
    /// their own, or a command could exchange that for another account's.
    fn adopt_logins(&mut self) -> bool {
        for copy in self.copies.iter_mut().filter(|copy| copy.file.login && !copy.exists) {
            copy.adopted = self.store.new_login(&self.profile.dirs[copy.dir].path, &copy.name);
            if let Some(tree) = &copy.adopted {
                (copy.tree, copy.exists) = (tree.clone(), true);
            }
        }
        self.copies.iter().any(|copy| copy.adopted.is_some())
    }

    /// What the operator's own `--env` or `--secret` says of a name comes first.
    fn broker(&mut self, found: Vec<Credential>, host: &mut Host, keys: &mut SandboxKeys) {
        let passed: Vec<_> = keys.env.iter().flatten().map(|it| it.value.clone()).collect();
        let typed: Vec<_> = keys.secrets.iter().flatten().map(|it| it.value.name.clone()).collect();
        let (mut grants, mut withheld) = (BTreeSet::new(), BTreeSet::new());
        for credential in found {
            let own_name = credential.keys.last().cloned().unwrap_or_default();
            if passed.contains(&own_name) {
                continue;
            }
            let is_variable_name = !credential.is_from_inside
                && variable_name(&own_name).is_ok()
                && own_name == own_name.to_ascii_uppercase();
            if credential.hosts.is_empty() && !typed.contains(&own_name) {
                withheld.extend(is_variable_name.then_some(own_name));
                self.credentials.push((credential, None));
                continue;
            }
            let value = OsStr::new(&credential.value);
            let numbered = (1..).map(|number| format!("AGENT_SECRET_{number}"));
            let mut names = is_variable_name.then_some(own_name).into_iter().chain(numbered);
            let name = names.find(|name| host.variable(name).is_none_or(|it| it == value));
            let name = name.unwrap_or_default();
            if host.variable(&name).is_none() {
                host.variables.insert(name.as_str().into(), value.into());
                self.carriers.push(name.clone());
            }
            let grant = |to| SecretGrant { name: name.clone(), to };
            grants.extend(credential.hosts.iter().cloned().map(grant));
            self.credentials.push((credential, Some(name)));
        }
        extend(&mut keys.secrets, grants);
        self.notes.extend(withheld.into_iter().map(|name| {
            format!(
                "a server in the agent's settings did not get {name}, as no host is known for it: add --net HOST --secret {name}@HOST"
            )
        }));
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Agent").field("dirs", &self.dirs).finish_non_exhaustive()
    }
}

/// `pattern` itself, or with a wildcard the entries of `dir` that it matches.
fn names(dir: &Path, pattern: &str) -> Result<Vec<String>, Error> {
    if !pattern.contains('*') {
        return Ok(vec![pattern.to_owned()]);
    }
    let entries = disk::default_if_missing(disk::entries(dir)).map_err(Error::at(dir))?;
    let matching = entries.into_iter().filter(|it| glob::matches(pattern, it.name.as_bytes()));
    Ok(matching.filter_map(|it| it.name.into_string().ok()).collect())
}

/// Leaves out what is about other projects: each key that is a path apart from all of `ours`.
fn narrow(tree: &mut Value, file: &File, ours: &[&Path]) {
    if let Some(top) = tree.as_object_mut() {
        top.retain(|key, _| file.only.is_empty() || file.only.contains(key));
    }
    let is_ours = |key: &Path| ours.iter().any(|it| it.starts_with(key) || key.starts_with(it));
    settings::walk(tree, &mut |keys, value| {
        let is_by_project = match keys {
            [] => true,
            [only] => only == "projects",
            _ => false,
        };
        if is_by_project && let Some(object) = value.as_object_mut() {
            object.retain(|key, _| !key.starts_with('/') || is_ours(key.as_ref()));
        }
    });
}

fn extend<T>(key: &mut Option<Vec<Located<T>>>, values: impl IntoIterator<Item = T>) {
    for value in values {
        key.get_or_insert_default().push(value.into());
    }
}
