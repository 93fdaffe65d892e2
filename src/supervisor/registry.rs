//! Finds the hosts that `registry:TOOL` stands for, by running the user's own client.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::job::{Exec, Job, Output, Stream};
use super::{Finished, locked};
use crate::admit::Permit;
use crate::admit::policy::Grants;
use crate::contract::{Destination, Requests, Target};
use crate::digest::sha256;
use crate::disk::Dir;
use crate::egress::Registry;
use crate::host::{Host, make_private};
use crate::profiles::redact;
use crate::profiles::{environment, toolchain};
use crate::{file_lock, registries};

const VERSION: u32 = 1;
/// Download hosts change now and then.
const LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// For what was seen of a probe that failed, as when a mirror lacks the probe's package.
const DOUBTFUL_LIFE: Duration = Duration::from_secs(10 * 60);
const MAX_OUTPUT: usize = 64 << 10;
const SHOWN_LINES: usize = 12;

/// Runs a job confined in the given workspace.
pub type Run<'a> = &'a dyn Fn(&Host, &Path, &Job) -> Finished;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot find the hosts of `registry:{tool}`: {why}\n\
         Make that client work outside the workspace, or list the hosts under `network`."
    )]
    NotFound { tool: String, why: String },
    #[error("cannot find registry hosts, as {} cannot be used: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

/// What was found for one client under one set of settings.
#[derive(Serialize, Deserialize)]
struct Answer {
    version: u32,
    settings: String,
    expires: SystemTime,
    hosts: Vec<String>,
    #[serde(default)]
    failure: Option<String>,
}

/// The hosts that a probe reached or named.
#[derive(Default)]
struct Found {
    hosts: Vec<Destination>,
    /// Why it did not get to the end.
    failure: Option<String>,
}

/// The hosts behind every `registry:TOOL` and `publish:TOOL` of `grants`.
pub fn hosts(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
    run: Run,
    warnings: &mut Vec<String>,
) -> Result<Vec<Registry>, Error> {
    let entries = grants
        .network
        .iter()
        .map(|it| &it.value)
        .chain(grants.secrets.iter().map(|it| &it.value.to));
    let mut all = Vec::new();
    for entry in BTreeSet::from_iter(entries) {
        let Target::Registry(tool) = &entry.target else { continue };
        let finder = Finder { host: host.outside(workspace), workspace, task: grants, run };
        let (mut hosts, mut upload_hosts, mut failure) = (BTreeSet::new(), Vec::new(), None);
        for (place, (name, client)) in registries::clients(tool).enumerate() {
            let found = finder.find(name, name, &client.probe)?;
            hosts.extend(found.hosts);
            // The other clients need not even be installed.
            if place == 0 {
                failure = found.failure;
            }
            // Most registries take uploads where they serve downloads, so finding none is no fault.
            if let Some(script) = &client.upload_probe
                && entry.requests == Requests::Publish
            {
                upload_hosts.extend(finder.find(&format!("{name}-uploads"), name, script)?.hosts);
            }
        }
        hosts.extend(upload_hosts.iter().cloned());
        match failure {
            Some(why) if hosts.is_empty() => {
                return Err(Error::NotFound { tool: tool.clone(), why });
            }
            Some(why) => {
                let known = Vec::from_iter(hosts.iter().map(Destination::to_string)).join(", ");
                let last = why.lines().last().unwrap_or_default().trim();
                let warning = format!(
                    "`registry:{tool}` stands only for {known}, as its trial download failed: {last}"
                );
                warnings.retain(|earlier| *earlier != warning);
                warnings.push(warning);
            }
            None => {}
        }
        all.push(Registry {
            entry: entry.clone(),
            hosts: hosts.into_iter().collect(),
            upload_hosts,
        });
    }
    Ok(all)
}

struct Finder<'a> {
    /// The host without anything that the workspace could have chosen.
    host: Host,
    workspace: &'a Path,
    task: &'a Grants,
    run: Run<'a>,
}

impl Finder<'_> {
    fn find(&self, name: &str, client: &str, script: &str) -> Result<Found, Error> {
        let dir = self.host.state.join("registries");
        let file = format!("{name}.json");
        let settings = self.settings(client);
        let digest = sha256(&[script.as_bytes(), &settings].concat());
        let known = || {
            let answer: Answer = serde_json::from_slice(&fs::read(dir.join(&file)).ok()?).ok()?;
            let current = answer.version == VERSION && answer.expires > SystemTime::now();
            let hosts = answer.hosts.iter().map(|host| host.parse().ok());
            let found = Found { hosts: hosts.collect::<Option<_>>()?, failure: answer.failure };
            (current && answer.settings == digest).then_some(found)
        };
        if let Some(found) = known() {
            return Ok(found);
        }
        let failed = |source| Error::Io { path: dir.clone(), source };
        make_private(&dir).map_err(failed)?;
        let lock = dir.join(format!("{name}.lock"));
        let turn = fs::File::create(&lock).map_err(failed)?;
        file_lock::take(&turn, &lock, fs::File::try_lock).map_err(failed)?;
        let found = match known() {
            Some(found) => found,
            None => {
                let found = self.probe(name, script, &settings)?;
                let life = if found.failure.is_some() { DOUBTFUL_LIFE } else { LIFE };
                let answer = Answer {
                    version: VERSION,
                    settings: digest.clone(),
                    expires: SystemTime::now() + life,
                    hosts: found.hosts.iter().map(Destination::to_string).collect(),
                    failure: found.failure.clone(),
                };
                if !found.hosts.is_empty() {
                    // An answer that cannot be kept is only found again.
                    let _ = keep(&dir, &file, &answer);
                }
                found
            }
        };
        turn.unlock().map_err(failed)?;
        Ok(found)
    }

    /// Everything that tells the client where to go.
    fn settings(&self, client: &str) -> Vec<u8> {
        let mut text = Vec::new();
        for path in toolchain::settings_files(&self.host, client) {
            text.extend(fs::read(path).unwrap_or_default());
            text.push(b'\n');
        }
        for (name, value) in environment::inherited(
            &self.host,
            &Permit::for_registry_probe(self.task, self.workspace, Vec::new()),
        ) {
            if value.to_string_lossy().contains("://") || name == "CONDA_CHANNELS" {
                text.extend([name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat());
            }
        }
        text
    }

    fn probe(&self, name: &str, script: &str, settings: &[u8]) -> Result<Found, Error> {
        let empty = self.host.cache.join("empty");
        let made = make_private(&empty);
        made.map_err(|source| Error::Io { path: empty.clone(), source })?;
        // A mirror on the host's own loopback is not among the public addresses.
        let mut reachable = urls(&String::from_utf8_lossy(settings));
        reachable.retain(|url| url.target == Target::Localhost);

        let output = Mutex::new([Vec::new(), Vec::new()]);
        let capture = |stream: Stream, chunk: &[u8]| {
            let mut output = locked(&output);
            let kept = &mut output[usize::from(stream == Stream::Stderr)];
            kept.extend(chunk.iter().take(MAX_OUTPUT - kept.len()));
        };
        let script = format!("cd \"$(mktemp -d)\" || exit\n{script}");
        let (title, argv) =
            (format!("registry:{name}"), ["/bin/sh", "-c", &script].map(OsString::from));
        let permit = Permit::for_registry_probe(self.task, self.workspace, reachable);
        let exec = Exec::new(&argv, Path::new("/"), Output::Capture(&capture));
        let Finished { step, reached: mut hosts } =
            (self.run)(&self.host, &empty, &Job::new(&title, &permit, exec));
        let output = std::mem::take(&mut *locked(&output));
        let [printed, errors] = output.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        hosts.extend(urls(&printed));
        let mut failure = None;
        if hosts.is_empty() || step.exit_code != Some(0) {
            let lines: Vec<_> = errors.lines().filter(|line| !line.trim().is_empty()).collect();
            let tail = lines.rchunks(SHOWN_LINES).next();
            let last = tail.map(|lines| format!("{name} said:\n  {}", lines.join("\n  ")));
            let why = step.error.or(last).or(step.notes.into_iter().next_back());
            failure = Some(why.unwrap_or(format!("{name} downloaded nothing")));
        }
        Ok(Found { hosts, failure })
    }
}

fn keep(dir: &Path, file: &str, answer: &Answer) -> io::Result<()> {
    Dir::open(dir)?.put(file, serde_json::to_vec(answer)?.as_slice(), None)
}

/// The host and port of every HTTP URL in `text`.
fn urls(text: &str) -> Vec<Destination> {
    redact::urls(text).filter_map(|url| url.host()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_give_single_hosts_only() {
        let text = "a=\"sparse+https://u:p@M.test/x\" [http://[::1]:81] \
            http://localhost/ https://public/ https://*.test/ file:///x https://registry:npm/";
        let found: Vec<_> = urls(text).iter().map(Destination::to_string).collect();
        assert_eq!(found, ["m.test:443", "localhost:81", "localhost:80"]);
    }
}
