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
use crate::contract::{Destination, Target};
use crate::digest::sha256;
use crate::disk::Dir;
use crate::host::{Host, make_private};
use crate::profiles::redact::strip_urls;
use crate::profiles::{environment, toolchain};
use crate::registries::{self, Client};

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
}

/// The hosts behind every `registry:TOOL` of `grants`.
pub fn hosts(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
    run: Run,
) -> Result<Vec<Destination>, Error> {
    let mut all = BTreeSet::new();
    for granted in &grants.network {
        let Target::Registry(tool) = &granted.value.target else { continue };
        let finder = Finder::new(host, workspace, grants, run);
        let (mut found, mut failure) = (Vec::new(), None);
        for (name, client) in registries::clients(tool) {
            match finder.find(name, client)? {
                Ok(hosts) => found.extend(hosts),
                Err(why) => failure = failure.or(Some(why)),
            }
        }
        if found.is_empty()
            && let Some(why) = failure
        {
            return Err(Error::NotFound { tool: tool.clone(), why });
        }
        all.extend(found);
    }
    Ok(all.into_iter().collect())
}

struct Finder<'a> {
    /// The host without anything that the workspace could have chosen.
    host: Host,
    workspace: &'a Path,
    task: &'a Grants,
    run: Run<'a>,
}

impl<'a> Finder<'a> {
    fn new(host: &Host, workspace: &'a Path, task: &'a Grants, run: Run<'a>) -> Self {
        let mut host = host.clone();
        let outside = |entry: &PathBuf| entry.is_absolute() && !entry.starts_with(workspace);
        let path = host.variables.remove(&OsString::from("PATH"));
        let path = path.and_then(|path| {
            std::env::join_paths(std::env::split_paths(&path).filter(outside)).ok()
        });
        host.variables
            .retain(|_, value| !std::env::split_paths(value).any(|p| p.starts_with(workspace)));
        host.variables.extend(path.map(|path| ("PATH".into(), path)));

        Self { host, workspace, task, run }
    }

    /// The inner error says why the client reached no host.
    fn find(&self, name: &str, client: &Client) -> Result<Result<Vec<Destination>, String>, Error> {
        let dir = self.host.state.join("registries");
        let file = format!("{name}.json");
        let settings = self.settings(name);
        let digest = sha256(&[client.probe.as_bytes(), &settings].concat());
        let known = || {
            let answer: Answer = serde_json::from_slice(&fs::read(dir.join(&file)).ok()?).ok()?;
            let current = answer.version == VERSION && answer.expires > SystemTime::now();
            let hosts = answer.hosts.iter().map(|host| host.parse().ok());
            (current && answer.settings == digest).then(|| hosts.collect::<Option<_>>())?
        };
        if let Some(hosts) = known() {
            return Ok(Ok(hosts));
        }
        let failed = |source| Error::Io { path: dir.clone(), source };
        make_private(&dir).map_err(failed)?;
        let turn = fs::File::create(dir.join(format!("{name}.lock"))).map_err(failed)?;
        turn.lock().map_err(failed)?;
        let found = match known() {
            Some(hosts) => Ok(hosts),
            None => self.probe(name, client, &settings)?.map(|(hosts, life)| {
                let answer = Answer {
                    version: VERSION,
                    settings: digest.clone(),
                    expires: SystemTime::now() + life,
                    hosts: hosts.iter().map(Destination::to_string).collect(),
                };
                // An answer that cannot be kept is only found again.
                let _ = keep(&dir, &file, &answer);
                hosts
            }),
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

    fn probe(
        &self,
        name: &str,
        client: &Client,
        settings: &[u8],
    ) -> Result<Result<(Vec<Destination>, Duration), String>, Error> {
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
        let script = format!("cd \"$(mktemp -d)\" || exit\n{}", client.probe);
        let (title, argv) =
            (format!("registry:{name}"), ["/bin/sh", "-c", &script].map(OsString::from));
        let permit = Permit::for_registry_probe(self.task, self.workspace, reachable);
        let exec = Exec::new(&argv, Path::new("/"), Output::Capture(&capture));
        let Finished { step, reached: mut hosts } =
            (self.run)(&self.host, &empty, &Job::new(&title, &permit, exec));
        let output = std::mem::take(&mut *locked(&output));
        let [printed, errors] = output.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        hosts.extend(urls(&printed));
        if hosts.is_empty() {
            let lines: Vec<_> = errors.lines().filter(|line| !line.trim().is_empty()).collect();
            let tail = lines.rchunks(SHOWN_LINES).next();
            let last = tail.map(|lines| format!("{name} said:\n  {}", lines.join("\n  ")));
            let why = step.error.or(last).or(step.notes.into_iter().next_back());
            return Ok(Err(why.unwrap_or(format!("{name} connected to nothing"))));
        }
        Ok(Ok((hosts, if step.exit_code == Some(0) { LIFE } else { DOUBTFUL_LIFE })))
    }
}

fn keep(dir: &Path, file: &str, answer: &Answer) -> io::Result<()> {
    Dir::open(dir)?.put(file, serde_json::to_vec(answer)?.as_slice(), None)
}

/// The host and port of every HTTP URL in `text`.
fn urls(text: &str) -> Vec<Destination> {
    let text = strip_urls(text);
    let of_scheme = |(scheme, port)| text.split(scheme).skip(1).map(move |rest| (rest, port));
    let rests = [("https://", 443), ("http://", 80)].into_iter().flat_map(of_scheme);
    rests.filter_map(|(rest, port)| authority(rest, port)).collect()
}

fn authority(rest: &str, default_port: u16) -> Option<Destination> {
    let bracketed = if rest.starts_with('[') { rest.find(']')? + 1 } else { 0 };
    let ends = |c: char| !c.is_ascii_alphanumeric() && !"-_.:".contains(c);
    let text = &rest[..rest[bracketed..].find(ends).map_or(rest.len(), |end| bracketed + end)];
    let stated = text.parse::<Destination>().ok().filter(|it| it.port.is_some());
    let mut found = stated.or(format!("{text}:{default_port}").parse().ok())?;
    match found.target {
        Target::Address(address) if address.is_loopback() => found.target = Target::Localhost,
        Target::Name(_) | Target::Address(_) | Target::Localhost => {}
        _ => return None,
    }
    Some(found)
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
