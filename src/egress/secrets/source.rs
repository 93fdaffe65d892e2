//! Fetches the values of secrets, on the host.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use super::oauth::{LiveLogin, Oauth};
use super::{Error, MAX_BYTES, Secret};
use crate::admit::policy::SecretSource;
use crate::contract::{Destination, SecretGrant, Target};
use crate::digest::random_hex;
use crate::host::{Host, make_private};
use crate::profiles::toolchain::logins::{self, Login};

/// Long enough to unlock a password manager.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const SALT_FILE: &str = "placeholder-key";
const SALT_BYTES: usize = 32;

/// What one run has fetched, so that no command is run twice.
#[derive(Default)]
pub struct Vault {
    salt: Vec<u8>,
    values: HashMap<String, String>,
    git_logins: HashMap<Destination, Option<Login>>,
}

impl Vault {
    /// `host` must hold nothing that the workspace could have chosen.
    pub fn variable(
        &mut self,
        host: &Host,
        grant: &SecretGrant,
        source: Option<&SecretSource>,
        hosts: Vec<Destination>,
    ) -> Result<Secret, Error> {
        let name = &grant.name;
        if !self.values.contains_key(name) {
            self.values.insert(name.clone(), fetch(host, name, source)?);
        }
        let value = self.values[name].clone();
        let file =
            if let Some(SecretSource::File(path)) = source { Some(path.clone()) } else { None };
        Ok(Secret { file, ..Secret::new(grant, value, self.salt(host)?, hosts)? })
    }

    pub fn login(
        &mut self,
        host: &Host,
        grant: &SecretGrant,
        login: &Login,
    ) -> Result<Secret, Error> {
        Secret::of_login(grant, login, self.salt(host)?)
    }

    pub fn live(&mut self, host: &Host, oauth: &Oauth) -> Result<LiveLogin, Error> {
        let login = LiveLogin::new(oauth.clone(), self.salt(host)?);
        login.secrets();
        Ok(login)
    }

    /// What git would send to `to`: from its credential helper, or else from `~/.netrc`.
    pub fn git_login(&mut self, host: &Host, workspace: &Path, to: &Destination) -> Option<Login> {
        let find = || {
            ask_git(host, to)
                .or_else(|| logins::netrc(host, workspace, std::slice::from_ref(to)).pop())
        };
        self.git_logins.entry(to.clone()).or_insert_with(find).clone()
    }

    fn salt(&mut self, host: &Host) -> Result<&[u8], Error> {
        if self.salt.is_empty() {
            let path = host.state.join(SALT_FILE);
            self.salt = read_or_make_salt(&host.state, &path)
                .map_err(|cause| Error::Salt { path, cause })?;
        }
        Ok(&self.salt)
    }
}

/// Without it, a task could test guesses of a password against its placeholder.
fn read_or_make_salt(dir: &Path, path: &Path) -> io::Result<Vec<u8>> {
    if let Ok(salt) = std::fs::read(path)
        && salt.len() >= SALT_BYTES
    {
        return Ok(salt);
    }
    make_private(dir)?;
    let (mut draft, salt) = (tempfile::NamedTempFile::new_in(dir)?, random_hex::<SALT_BYTES>());
    draft.write_all(salt.as_bytes())?;
    draft.persist(path)?;
    Ok(salt.into())
}

/// What a shell command of the user's prints, on the terms of a policy's `command`.
pub fn printed_by(host: &Host, name: &str, script: &str) -> Result<String, Error> {
    as_text(name, "its command".into(), output(command(host, "/bin/sh").args(["-c", script]), b""))
}

fn fetch(host: &Host, name: &str, source: Option<&SecretSource>) -> Result<String, Error> {
    let (from, bytes) = match source {
        None => {
            let value = host.variable(name).ok_or_else(|| Error::Unset(name.to_owned()))?;
            ("its variable".to_owned(), Ok(value.as_encoded_bytes().to_vec()))
        }
        Some(SecretSource::File(path)) => {
            let read =
                path.canonicalize().and_then(|real| crate::disk::read(&real, 2 * MAX_BYTES as u64));
            (path.display().to_string(), read)
        }
        Some(SecretSource::Command(argv)) => (
            "the policy's command".to_owned(),
            output(command(host, &argv[0]).args(&argv[1..]), b""),
        ),
    };
    as_text(name, from, bytes)
}

fn as_text(name: &str, from: String, bytes: io::Result<Vec<u8>>) -> Result<String, Error> {
    let text = bytes.and_then(|bytes| {
        String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))
    });
    let text = text.map_err(|error| Error::Source {
        name: name.to_owned(),
        from,
        why: error.to_string(),
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn ask_git(host: &Host, to: &Destination) -> Option<Login> {
    let port = to.port.filter(|port| *port != 443);
    let names = match &to.target {
        Target::Localhost => vec![to.to_string(), format!("127.0.0.1:{}", to.port?)],
        target => vec![Destination::new(target.clone(), port).to_string()],
    };
    let protocols: &[_] =
        if to.target == Target::Localhost { &["https", "http"] } else { &["https"] };
    let ask = |(name, protocol)| {
        let mut git = command(host, "git");
        git.args(["-c", "core.askPass=", "credential", "fill"]).env("GIT_TERMINAL_PROMPT", "0");
        git.env("GIT_ASKPASS", "").env_remove("SSH_ASKPASS").env_remove("GIT_DIR");
        let answer =
            output(&mut git, format!("protocol={protocol}\nhost={name}\n\n").as_bytes()).ok()?;
        let answer = String::from_utf8(answer).ok()?;
        let field = |key| answer.lines().find_map(|line| line.strip_prefix(key));
        Some(Login::basic(to.clone(), field("username=")?, field("password=")?))
    };
    names
        .iter()
        .flat_map(|name| protocols.iter().map(move |protocol| (name, protocol)))
        .find_map(ask)
}

/// It starts outside the workspace, whose files a task may have written.
fn command(host: &Host, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&host.variables).current_dir(PathBuf::from("/"));
    command
}

/// What it prints on standard error may hold the value, so that is not shown.
fn output(command: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn()?;
    // A command that reads no input may have ended already.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let printed = child.stdout.take().map_or(Ok(Vec::new()), read_in_time);
    if printed.is_err() {
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    match (printed, child.wait()?) {
        (Ok(_), status) if !status.success() => {
            Err(io::Error::other(format!("it ended with {status}")))
        }
        (printed, _) => printed,
    }
}

fn read_in_time(mut pipe: std::process::ChildStdout) -> io::Result<Vec<u8>> {
    let (deadline, mut printed, mut buffer) =
        (Instant::now() + COMMAND_TIMEOUT, Vec::new(), [0; 4096]);
    while printed.len() <= 2 * MAX_BYTES {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
            .map_err(io::Error::other)?;
        if rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left))
        })? == 0
        {
            return Err(io::Error::other("it took more than two minutes"));
        }
        match pipe.read(&mut buffer)? {
            0 => return Ok(printed),
            length => printed.extend(&buffer[..length]),
        }
    }
    Err(io::Error::other("it printed more than 32 KiB"))
}
