//! One builder for every test: a throwaway home and workspace, and the real binary run in them.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::filter::{has_namespaces, heed_the_switch, namespaces_are_off, without_namespaces};

#[path = "old_landlock.rs"]
pub mod old_landlock;

/// Who runs Pinfold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    Ordinary,
}

/// The id that root drops to. It owns nothing outside the fixtures.
pub const ORDINARY_ID: u32 = 23456;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// For a test that means nothing without namespaces, and so is left out when the whole suite runs
/// without them. `docs/testing.md` lists the reasons.
pub fn lacks_namespaces(why: &str) -> bool {
    if namespaces_are_off() {
        eprintln!("left out: {why}");
    }
    namespaces_are_off()
}

/// Runs `test` on a fresh site as root and as an ordinary user, or as the caller when that is not
/// root. CI must cover both.
pub fn each_user(test: impl Fn(&Fixture)) {
    sites().for_each(|site| test(&site));
}

/// Runs `test` for each user with namespaces, and again as on a host that gives none.
pub fn each_backend(test: impl Fn(&Fixture) + Sync) {
    with_and_without_namespaces(|| each_user(&test));
}

/// As [`each_backend`], and once more as on a host with no namespaces and no Landlock scopes.
pub fn each_kernel(test: impl Fn(&Fixture) + Sync) {
    each_backend(&test);
    if old_landlock::kernel_has_scopes() {
        eprintln!("with an older Landlock");
        let older = |site: Fixture| test(&Fixture { scopes: false, ..site });
        without_namespaces(|| sites().for_each(older));
    }
}

/// As [`each_backend`], for behaviour that cannot depend on who runs it.
pub fn both_backends(test: impl Fn(&Fixture) + Sync) {
    with_and_without_namespaces(|| test(&Fixture::new()));
}

fn with_and_without_namespaces(test: impl Fn() + Sync) {
    if !namespaces_are_off() {
        assert!(has_namespaces(), "this host gives no namespaces: set PINFOLD_TEST_NO_NAMESPACES");
        test();
    }
    eprintln!("without namespaces");
    without_namespaces(&test);
}

fn sites() -> impl Iterator<Item = Fixture> {
    assert!(is_root() || std::env::var_os("CI").is_none(), "CI runs the tests as root");
    [User::Root, User::Ordinary].into_iter().skip(usize::from(!is_root())).map(|user| {
        eprintln!("as {user:?}");
        Fixture::of(user)
    })
}

/// The binary, at a path that the ordinary user can reach even when the checkout is private.
pub fn binary() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(chosen) = std::env::var_os("PINFOLD_UNDER_TEST") {
            return chosen.into();
        }
        let built = Path::new(env!("CARGO_BIN_EXE_pinfold"));
        let open = |dir: &Path| dir.metadata().unwrap().permissions().mode() & 1 == 1;
        if !is_root() || built.ancestors().all(open) {
            return built.to_owned();
        }
        let dir = Path::new("/var/tmp/pinfold-test-binary");
        fs::create_dir_all(dir).unwrap();
        let copy = dir.join(std::process::id().to_string());
        assert!(Command::new("cp").arg(built).arg(&copy).status().unwrap().success());
        fs::rename(copy, dir.join("pinfold")).unwrap();
        dir.join("pinfold")
    });
    &PATH
}

/// `nohup` and a shell's `&` start the tests with these ignored, which Pinfold would inherit.
#[allow(unsafe_code)]
pub fn heed_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action runs none of this program's code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// A home, a workspace and a directory outside both, all owned by one user.
pub struct Fixture {
    pub user: User,
    /// Whether Pinfold can make namespaces here.
    pub namespaces: bool,
    /// Whether Pinfold sees a Landlock that can keep signals inside.
    pub scopes: bool,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub outside: PathBuf,
    root: tempfile::TempDir,
}

impl Fixture {
    /// A site for the ordinary user, for behaviour that cannot depend on who runs it.
    pub fn new() -> Self {
        Self::of(User::Ordinary)
    }

    pub fn of(user: User) -> Self {
        // Not under /tmp, where a task's private /tmp would make a missing wall look like one.
        Self::under(Path::new("/var/tmp"), user)
    }

    pub fn under(parent: &Path, user: User) -> Self {
        heed_signals();
        heed_the_switch();
        let root = tempfile::Builder::new().prefix("pinfold-test-").tempdir_in(parent).unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let [home, workspace, outside] =
            ["home", "work", "outside"].map(|name| root.path().join(name));
        let (namespaces, scopes) = (has_namespaces(), old_landlock::kernel_has_scopes());
        let site = Self { user, namespaces, scopes, home, workspace, outside, root };
        site.own(site.root.path());
        site.dir(&site.home).dir(&site.workspace).dir(&site.outside);
        site
    }

    /// `path` itself when it is absolute, else that path in the workspace.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.workspace.join(path)
    }

    fn drops_root(&self) -> bool {
        self.user == User::Ordinary && is_root()
    }

    pub fn own(&self, path: &Path) {
        if self.drops_root() {
            lchown(path, Some(ORDINARY_ID), Some(ORDINARY_ID)).unwrap();
        }
    }

    pub fn dir(&self, path: impl AsRef<Path>) -> &Self {
        let path = self.path(path);
        if !path.exists() {
            self.dir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
        self
    }

    pub fn file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        self.dir(path.parent().unwrap());
        // By descriptor: a process that waits for this name may remove it at once.
        let mut file = fs::File::create(&path).unwrap();
        let owner = self.drops_root().then_some(ORDINARY_ID);
        fchown(&file, owner, owner).unwrap();
        file.write_all(content.as_ref()).unwrap();
        if content.as_ref().starts_with(b"#!") {
            // A child that another thread forked meanwhile has this descriptor until its `execve`,
            // and running the script would fail with ETXTBSY. The lock lasts as long as any copy.
            file.lock().unwrap();
            drop(file);
            fs::File::open(&path).unwrap().lock_shared().unwrap();
        }
        self
    }

    pub fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> &Self {
        let path = self.path(path);
        self.dir(path.parent().unwrap());
        std::os::unix::fs::symlink(target, &path).unwrap();
        self.own(&path);
        self
    }

    pub fn contract(&self, yaml: &str) -> &Self {
        self.file("pinfold.yaml", yaml)
    }

    /// Writes the user's operator policy.
    pub fn policy(&self, yaml: &str) -> &Self {
        self.file(self.home.join(".config/pinfold/policy.yaml"), yaml)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Any program, unconfined, as the site's user, in the workspace, with a small environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.workspace).stdin(Stdio::null()).env_clear();
        command.env("HOME", &self.home).env("LANG", "C.UTF-8");
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        if self.drops_root() {
            command.uid(ORDINARY_ID).gid(ORDINARY_ID);
        }
        command
    }

    /// What the library is told of this site.
    #[allow(dead_code, reason = "for the programs that call the library")]
    pub fn host(&self) -> pinfold::Host {
        let own = |base: &str| self.home.join(base).join("pinfold");
        let command = self.command("");
        let set = command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
        pinfold::Host {
            variables: set.collect(),
            cwd: self.workspace.clone(),
            home: self.home.clone(),
            state: own(".local/state"),
            cache: own(".cache"),
            config: own(".config"),
            ..pinfold::Host::current().unwrap()
        }
    }

    /// A command of this site, moved into some namespaces of the process `holder`, which
    /// [`unshare`] started.
    pub fn enter(&self, holder: u32, namespaces: &[&str], inner: &Command) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        command.args(namespaces).args(["--target", &holder.to_string()]);
        if !is_root() {
            command.args(["--user", "--preserve-credentials"]);
        } else if self.user == User::Ordinary {
            command.args(["--setuid", "--setgid"].map(|flag| format!("{flag}={ORDINARY_ID}")));
        }
        command.args(["env", "--chdir"]).arg(&self.workspace);
        command.arg(inner.get_program()).args(inner.get_args()).stdin(Stdio::null());
        command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    pub fn pinfold(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(args);
        if !self.scopes && old_landlock::kernel_has_scopes() {
            old_landlock::pretend(&mut command);
        }
        command
    }

    pub fn run(&self, args: &[&str]) -> RunResult {
        self.pinfold(args).ran()
    }

    /// A shell script under `pinfold exec`.
    pub fn confined(&self, script: &str) -> RunResult {
        self.run(&["exec", "--", "sh", "-c", script])
    }

    /// The same script with no sandbox: a denial's twin, or a step that prepares a fixture.
    pub fn unconfined(&self, script: &str) -> RunResult {
        self.command("sh").args(["-c", script]).ran()
    }
}

/// Starts `script` as root of new namespaces, and waits until it prints `ready`. It should last until
/// its standard input closes.
pub fn unshare(flags: &[&str], dir: &Path, script: &str) -> Child {
    let mut command = Command::new("unshare");
    command.args((!is_root()).then_some("--map-root-user")).args(flags).args(["sh", "-c", script]);
    command.current_dir(dir).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = command.spawn().unwrap();
    let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
    assert_eq!(said.expect("the script gets ready").unwrap(), "ready");
    holder
}

pub trait Run {
    fn ran(&mut self) -> RunResult;
    fn ran_with_input(&mut self, input: &[u8]) -> RunResult;
}

impl Run for Command {
    fn ran(&mut self) -> RunResult {
        self.output().unwrap().into()
    }

    fn ran_with_input(&mut self, input: &[u8]) -> RunResult {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }
}

/// A finished process.
#[derive(Debug)]
pub struct RunResult {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for RunResult {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl RunResult {
    #[track_caller]
    fn expect(self, holds: bool, wanted: &str) -> Self {
        let Self { code, stdout, stderr } = &self;
        assert!(holds, "wanted {wanted}\nexit {code}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let holds = self.code == code;
        self.expect(holds, &format!("exit {code}"))
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exits(0)
    }

    /// The task itself ran and failed: no refusal, bad contract, limit or broken sandbox.
    #[track_caller]
    pub fn task_failed(self) -> Self {
        let holds = ![0, 77, 78, 124, 125, 127].contains(&self.code);
        self.expect(holds, "the task's own failure")
    }

    /// Standard output is exactly `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        let holds = self.stdout == text;
        self.expect(holds, &format!("stdout {text:?}"))
    }

    /// Either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let holds = self.stdout.contains(text) || self.stderr.contains(text);
        self.expect(holds, &format!("{text:?} in the output"))
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        let holds = !self.stdout.contains(text) && !self.stderr.contains(text);
        self.expect(holds, &format!("no {text:?} in the output"))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// Waits until `condition` holds. The deadline only ends a test that would otherwise hang.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
