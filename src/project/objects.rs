//! One confined `git cat-file` that answers any number of questions, since a sandbox for each file
//! would cost more than all the rest of reading a revision.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread::JoinHandle;

use crate::supervisor::confined_git::{Git, MAX_BYTES};
use crate::supervisor::job::Input;
use crate::supervisor::locked;
use crate::sys::signal::Set;

pub(super) struct Objects(Mutex<Conversation>);

struct Conversation {
    stream: BufReader<UnixStream>,
    git: Option<JoinHandle<io::Result<()>>>,
}

pub(super) struct Object {
    pub id: String,
    pub kind: String,
    pub content: Vec<u8>,
}

impl Objects {
    pub fn open(git: Git) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let serve = move || {
            // The run's signals are for the thread that supervises it.
            Set::ALL.block()?;
            git.stream(
                &["cat-file", "--batch", "--follow-symlinks"],
                Input::Conversation(theirs.as_fd()),
                &|_| {},
            )
        };
        let git = Some(std::thread::Builder::new().name("git".into()).spawn(serve)?);
        Ok(Self(Mutex::new(Conversation { stream: BufReader::new(ours), git })))
    }

    /// Lets git end without waiting for it. Every later question fails.
    pub fn close(&self) {
        locked(&self.0).end();
    }

    /// `name` is anything that git can resolve, such as `COMMIT:PATH`.
    pub fn get(&self, name: &str) -> io::Result<Object> {
        if name.contains(['\n', '\r', '\0']) {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let Conversation { stream, git } = &mut *locked(&self.0);
        let sent = rustix::net::send(
            stream.get_ref(),
            format!("{name}\n").as_bytes(),
            rustix::net::SendFlags::NOSIGNAL,
        );
        if sent.is_ok() && stream.fill_buf().is_ok_and(|answer| !answer.is_empty()) {
            return next_object(stream);
        }
        let reason = git.take().and_then(|git| git.join().ok()?.err());
        Err(reason.unwrap_or_else(|| io::Error::other("git has stopped answering")))
    }
}

impl Conversation {
    fn end(&self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Both);
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.end();
        let _ = self.git.take().map(JoinHandle::join);
    }
}

impl Git {
    /// The content of each blob, by its id or as `COMMIT:PATH`.
    pub(super) fn blobs(&self, names: &[&str]) -> io::Result<Vec<Vec<u8>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let question = names.join("\n") + "\n";
        let answer =
            self.run(&["cat-file", "--batch", "--follow-symlinks"], question.as_bytes())?;
        let mut rest = &answer[..];
        names.iter().map(|_| next_object(&mut rest)?.into_blob()).collect()
    }
}

/// Reads one answer of `git cat-file --batch`.
fn next_object(answers: &mut impl BufRead) -> io::Result<Object> {
    let mut header = String::new();
    answers.read_line(&mut header)?;
    let (id, kind, size) = match header.trim_end().split(' ').collect::<Vec<_>>()[..] {
        [.., "missing"] => return Err(io::ErrorKind::NotFound.into()),
        [id, kind, size] => (id, kind, size),
        [kind @ ("notdir" | "symlink" | "dangling" | "loop"), size] => ("", kind, size),
        _ => return Err(io::Error::other(format!("git answered `{}`", header.trim_end()))),
    };
    let size: u64 = size.parse().map_err(io::Error::other)?;
    let mut body = answers.take(size.saturating_add(1));
    if size > MAX_BYTES as u64 {
        io::copy(&mut body, &mut io::sink())?;
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut content = Vec::new();
    body.read_to_end(&mut content)?;
    if content.pop().is_none() || body.limit() != 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Object { id: id.to_owned(), kind: kind.to_owned(), content })
}

impl Object {
    pub fn into_blob(self) -> io::Result<Vec<u8>> {
        match self.kind.as_str() {
            "blob" => Ok(self.content),
            "notdir" => Err(io::ErrorKind::NotFound.into()),
            _ => Err(io::Error::other("in that revision it is not a regular file")),
        }
    }
}
