//! Where sessions listen: one socket each, in the state directory, which no grant exposes.
//!
//! Not every kernel keeps a sandbox from a socket that it can name. So a caller must also present
//! the key, a file there that every sandbox is probed to be unable to read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::digest::{random_hex, sha256};
use crate::host::make_private;

const KEY: &str = "key";
const SOCKET: &str = ".socket";
/// Begins the name of a link to a conversation's socket.
const CONVERSATION: &str = "conversation-";
/// After this, a dead link is left for the next sweep.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Registry(PathBuf);

impl Registry {
    pub fn under(state: &Path) -> Self {
        Self(state.join("sessions"))
    }

    /// What [`Self::connect`] takes for the conversation that `parts` tell from all others.
    pub fn conversation(parts: &str) -> String {
        format!("{CONVERSATION}{}", &sha256(parts.as_bytes())[..32])
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}{SOCKET}"))
    }

    fn open(&self) -> io::Result<File> {
        File::open(&self.0).or_else(|_| make_private(&self.0).and_then(|()| File::open(&self.0)))
    }

    /// An address holds 108 bytes, and the directory's path may be longer.
    fn at<T>(&self, name: &str, act: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        match act(&self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                let dir = self.open()?;
                act(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).as_ref())
            }
            done => done,
        }
    }

    /// The socket gets its name only once it listens, or a sweep would take it for a dead one's.
    pub fn listen(&self, id: &str) -> io::Result<UnixListener> {
        let bind = || self.at(id, |path| UnixListener::bind(path));
        let listener = bind().or_else(|_| self.open().and_then(|_| bind()))?;
        fs::rename(self.0.join(id), self.path(id))?;
        // One start in 256 pays for the sweep.
        if id.starts_with("00") {
            self.connect_all()?;
        }
        Ok(listener)
    }

    pub fn link(&self, conversation: &str, id: &str) -> io::Result<()> {
        let _ = fs::remove_file(self.path(conversation));
        std::os::unix::fs::symlink(format!("{id}{SOCKET}"), self.path(conversation))
    }

    pub fn remove(&self, id: &str, conversation: Option<&str>) {
        let _ = fs::remove_file(self.path(id));
        let began = Instant::now();
        // Whoever has the lock is starting a session, and may be waiting for this one.
        while conversation.is_some_and(|link| !self.unlink(link)) && began.elapsed() < LOCK_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Removes a conversation's link, unless it has passed to another session. False while a
    /// session is being started, since it may be about to.
    fn unlink(&self, link: &str) -> bool {
        let Ok(lock) = self.open() else { return true };
        let is_locked = lock.try_lock_shared().is_ok();
        if is_locked && !self.path(link).exists() {
            let _ = fs::remove_file(self.path(link));
        }
        is_locked
    }

    /// Until the file is dropped, nobody else starts a conversation's session.
    pub fn lock(&self) -> io::Result<File> {
        self.open().and_then(|dir| dir.lock().map(|()| dir))
    }

    /// `None` if no such session runs. What a killed one left is removed.
    pub fn connect(&self, name: &str) -> io::Result<Option<UnixStream>> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if name.len() > 64 || !name.chars().all(is_plain) {
            return Ok(None);
        }
        match self.at(&format!("{name}{SOCKET}"), |path| UnixStream::connect(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                if !name.starts_with(CONVERSATION) {
                    self.remove(name, None);
                }
                Ok(None)
            }
            connected => connected.map(Some),
        }
    }

    /// Each session that runs. What killed ones left is removed.
    pub fn connect_all(&self) -> io::Result<Vec<UnixStream>> {
        let entries = crate::disk::default_if_missing(crate::disk::entries(&self.0))?;
        let names = entries.iter().filter_map(|entry| entry.name.to_str()?.strip_suffix(SOCKET));
        let (links, ids): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with(CONVERSATION));
        let all = ids.into_iter().filter_map(|id| self.connect(id).transpose()).collect();
        links.into_iter().for_each(|link| _ = self.unlink(link));
        all
    }

    /// The first to ask makes it.
    pub fn key(&self) -> io::Result<Vec<u8>> {
        let path = self.0.join(KEY);
        fs::read(&path).or_else(|_| {
            let draft = path.with_extension(random_hex::<8>());
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            let written = file.write_all(random_hex::<32>().as_bytes());
            // Of two that race, one wins, and both read its key.
            let _ = written.and_then(|()| fs::hard_link(&draft, &path));
            fs::remove_file(&draft).and_then(|()| fs::read(&path))
        })
    }
}
