//! How the end of a command is told: on its streams, or in a file.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use clap::Args;
use rustix::fs::{Access, AtFlags, Mode, OFlags};

use super::launch::from_receipt;
use super::{CommandOutput, Failure};
use crate::digest::random_hex;
use crate::exit;
use crate::receipt::Receipt;
use crate::report::{self, Text};

#[derive(Args, Default)]
pub struct Telling {
    /// Say nothing about a command that started
    #[arg(long, short)]
    quiet: bool,
    /// Write the receipt here as JSON, and leave both streams to the command
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    receipt: Option<PathBuf>,
}

#[derive(Default)]
pub struct Teller {
    quiet: bool,
    /// An exit code alone is no news.
    brief: bool,
    file: Option<(PathBuf, Target)>,
}

/// Opened before the command starts, which could otherwise lead the path elsewhere.
enum Target {
    /// A pipe or device, or one of the caller's descriptors.
    Stream(File),
    Name {
        dir: File,
        name: OsString,
    },
}

impl Telling {
    pub fn open(self, brief: bool) -> Result<Teller, Failure> {
        let open = |path: PathBuf| match Target::open(&path) {
            Ok(target) => Ok((path, target)),
            Err(error) => Err(unwritable(exit::USAGE, &path, &error)),
        };
        Ok(Teller { quiet: self.quiet, brief, file: self.receipt.map(open).transpose()? })
    }
}

impl Teller {
    /// Whether it needs the receipt of a command about which there is nothing to say.
    pub fn wants_receipt(&self) -> bool {
        self.file.is_some()
    }

    pub fn tell(self, receipt: &Receipt, json: bool) -> Result<CommandOutput, Failure> {
        let is_silent = self.file.is_some()
            || self.quiet && receipt.execution_started
            || self.brief && !report::has_news(receipt);
        if let Some((path, target)) = self.file {
            let written = Text::json(receipt).map_err(io::Error::from);
            written
                .and_then(|text| target.write(text.as_str().as_bytes()))
                .map_err(|error| unwritable(exit::CANNOT_CONFINE, &path, &error))?;
        }
        Ok(match receipt.exit_code {
            Some(code) if is_silent && !json => CommandOutput { code, ..CommandOutput::default() },
            _ => from_receipt(receipt, json),
        })
    }
}

fn unwritable(code: u8, path: &Path, error: &io::Error) -> Failure {
    Failure::new(code, format_args!("cannot write the receipt to {}: {error}", path.display()))
}

impl Target {
    fn open(path: &Path) -> io::Result<Self> {
        let is_descriptor = ["/dev/fd", "/proc/self/fd", "/dev/stdout", "/dev/stderr"]
            .iter()
            .any(|start| path.starts_with(start));
        // Node.js gives a child sockets for its pipes, and those cannot be opened by name.
        let number = path.strip_prefix("/dev/fd").ok().and_then(|it| it.to_str()?.parse().ok());
        if let Some(number) = number
            && path.metadata()?.file_type().is_socket()
        {
            return Ok(Self::Stream(crate::sys::descriptors::duplicate(number)?.into()));
        }
        if is_descriptor
            || path.symlink_metadata().is_ok_and(|it| !it.is_file() && !it.is_symlink())
        {
            return File::options().append(true).open(path).map(Self::Stream);
        }
        let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?.to_owned();
        let dir = File::open(Path::new(".").join(path).parent().unwrap_or(path))?;
        rustix::fs::accessat(&dir, c".", Access::WRITE_OK, AtFlags::empty())?;
        Ok(Self::Name { dir, name })
    }

    /// Whatever the command has left under the name is replaced, and never followed.
    fn write(self, bytes: &[u8]) -> io::Result<()> {
        let (dir, name) = match self {
            Self::Stream(mut stream) => return stream.write_all(bytes),
            Self::Name { dir, name } => (dir, name),
        };
        let draft = format!(".pinfold-{}", random_hex::<8>());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&dir, &draft, flags, Mode::from_raw_mode(0o666))?;
        let written = File::from(file).write_all(bytes);
        written
            .and_then(|()| Ok(rustix::fs::renameat(&dir, &draft, &dir, name)?))
            .inspect_err(|_| _ = rustix::fs::unlinkat(&dir, &draft, AtFlags::empty()))
    }
}
