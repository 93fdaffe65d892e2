//! What a step gets in place of the runner's files and its temporary directory.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use tempfile::TempDir;

use crate::admit::policy::{Access, BuiltIn, Origin, PathRule, Priority};
use crate::disk::{self, Dir};
use crate::glob::matches_any;
use crate::host::{Host, canonicalize_existing};
use crate::profiles::{Error, ProfileContext};
use crate::supervisor::Door;

static HARMLESS: LazyLock<Vec<&'static str>> = builtin!("runner");

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::Step);

pub const OUTPUT: &str = "GITHUB_OUTPUT";
pub const SUMMARY: &str = "GITHUB_STEP_SUMMARY";
pub const ENV: &str = "GITHUB_ENV";
pub const PATH: &str = "GITHUB_PATH";
const EVENT: &str = "GITHUB_EVENT_PATH";
const TEMP: &str = "RUNNER_TEMP";
const SCRIPT: &str = "script";

#[derive(Debug)]
pub struct StandIns {
    /// This step's own. Each stand-in is named for its variable.
    dir: TempDir,
    /// Some interpreters go by the extension.
    script_name: PathBuf,
    script: Vec<u8>,
}

impl StandIns {
    /// `script` is the content of the file `path`.
    pub fn new(host: &Host, path: &Path, script: Vec<u8>) -> io::Result<Self> {
        let temp = host.variable(TEMP).map_or_else(std::env::temp_dir, PathBuf::from);
        let mut builder = tempfile::Builder::new();
        let dir = builder.prefix("pinfold-step-").tempdir_in(canonicalize_existing(&temp))?;
        let script_name = Path::new(SCRIPT).with_extension(path.extension().unwrap_or_default());
        Ok(Self { dir, script_name, script })
    }

    /// Where the step finds its script.
    pub fn script(&self) -> PathBuf {
        self.dir.path().join(&self.script_name)
    }

    /// What the step left in the file that `variable` named, which may be a link or a pipe by now.
    pub(super) fn read(&self, variable: &str, max_bytes: u64) -> Result<String, String> {
        let bytes =
            disk::default_if_missing(disk::read(&self.dir.path().join(variable), max_bytes));
        let bytes = bytes.map_err(|error| format!("{variable} was not passed on: {error}"))?;
        Ok(encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.into_owned())
    }

    fn fill(&self, ctx: &mut ProfileContext) -> io::Result<()> {
        let (host, own) = (ctx.host, self.dir.path());
        let dir = Dir::open(own)?.filled_for(ctx.identity);
        if ctx.identity.switched {
            std::os::unix::fs::lchown(own, Some(ctx.identity.user.outside), None)?;
        }
        dir.put(&self.script_name, &self.script[..], None)?;
        for name in [OUTPUT, SUMMARY, ENV, PATH] {
            if host.variable(name).is_some() {
                dir.put(name, io::empty(), None)?;
                ctx.out.set(name, own.join(name));
            }
        }
        if let Some(event) = host.variable(EVENT).filter(|event| Path::new(event).exists()) {
            dir.put(EVENT, fs::File::open(event)?, None)?;
            ctx.out.set(EVENT, own.join(EVENT));
        }
        let mut writable = vec![own.to_owned()];
        // The real one has the scripts of later steps, the runner's files and checkout's credentials.
        if let (Some(_), Some(temp)) = (host.variable(TEMP), own.parent()) {
            Dir::open(temp)?.filled_for(ctx.identity).make("pinfold")?;
            ctx.out.set(TEMP, temp.join("pinfold"));
            writable.push(temp.join("pinfold"));
        }
        let rule = |path| PathRule::new(path, Access::Write, Priority::Profile, ORIGIN);
        ctx.out.rules.extend(writable.into_iter().map(rule));
        Ok(())
    }
}

impl Door for StandIns {
    fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        let (host, denied) = (ctx.host, &ctx.grants.denied_env);
        for name in HARMLESS.iter().filter(|name| !matches_any(denied, name.as_bytes())) {
            if let Some(value) = host.variables.get(std::ffi::OsStr::new(name)) {
                ctx.out.set(name, value);
            }
        }
        // A composite action's step runs that action's own scripts.
        if let Some(action) = host.variable("GITHUB_ACTION_PATH").map(Path::new)
            && !action.starts_with(ctx.workspace)
        {
            ctx.out.expose(action, ORIGIN);
        }
        self.fill(ctx).map_err(Error::at(self.dir.path()))
    }

    fn mounted(&self) {}

    fn waiting(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn answer(&self) {}
}
