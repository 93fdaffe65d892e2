//! Limits on memory and processes.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use serde_json::{Value, json};

use crate::filter::{under_rules, without_namespaces};
use crate::harness::{
    Fixture, Run, RunResult, User, binary, both_backends, each_user, eventually, lacks_namespaces,
};
use crate::tmux::Tmux;

/// Holds memory in the way that its argument names: 200 MiB of it, or 60 with a second argument.
const HOLD: &str = "
import ctypes, mmap, os, sys, tempfile, threading, time
way, small = sys.argv[1], len(sys.argv) > 2
size, kept = (60 if small else 200) << 20, []
def fill(area):
    for at in range(0, size, 4096): area[at] = 1
    kept.append(area)
def write(fd):
    for _ in range(size >> 20): os.write(fd, b'x' * (1 << 20))
def private(): fill(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
def mapped(fd):
    os.ftruncate(fd, size)
    fill(mmap.mmap(fd, size))
def rest():
    time.sleep(0.5 if small else 30)
    os._exit(0)
if way == 'undumpable': ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
if way == 'orphan' and os.fork(): os.wait(); rest()
if way == 'orphan' and (os.setsid() or os.fork()): os._exit(0)
if way == 'leaderless':
    threading.Thread(target=lambda: (time.sleep(0.1), private(), rest())).start()
    ctypes.CDLL(None).pthread_exit(0)
if way == 'shared': fill(mmap.mmap(-1, size))
elif way == 'memfd': write(os.memfd_create('held'))
elif way == 'mapped-memfd': mapped(os.memfd_create('held'))
elif way == 'mapped-file': mapped(tempfile.mkstemp(dir='/dev/shm')[0])
elif way == 'named':
    fd = tempfile.mkstemp(dir=tempfile.mkdtemp(dir='/dev/shm'))[0]
    write(fd); os.close(fd)
elif way == 'deleted':
    fd, name = tempfile.mkstemp(dir='/dev/shm')
    os.unlink(name); write(fd)
elif way[0] in '/~': write(os.open(os.path.expanduser(way), os.O_WRONLY | os.O_CREAT))
else: private()
if way == 'reserved': kept.append(mmap.mmap(-1, 1 << 32, mmap.MAP_PRIVATE, 0))
if way == 'forked': os.fork(); os.fork()
rest()
";

fn contract(site: &Fixture, limits: &str, script: &str) {
    site.file("hold.py", HOLD).file("task", script);
    site.contract(&format!("tasks: {{t: {{run: sh task, sandbox: {{limits: {{{limits}}}}}}}}}"));
}

fn limited(site: &Fixture, limits: &str, script: &str) -> RunResult {
    contract(site, limits, script);
    site.run(&["run", "t", "--json"])
}

#[track_caller]
fn hit(ran: RunResult, limit: &str) -> Value {
    let step = ran.exits(124).json()["steps"][0].take();
    assert_eq!(step["limit_hit"], limit);
    step
}

#[test]
fn memory_counts_however_it_is_held() {
    each_user(|site| {
        // Without namespaces, home and /tmp are on the host's disk.
        let files = if site.namespaces { "/tmp/held ~/held" } else { "named deleted" };
        let ways = "private shared memfd undumpable orphan leaderless".split(' ');
        for way in ways.chain(files.split(' ')) {
            eprintln!("{way}");
            hit(limited(site, "memory: 100MiB", &format!("python3 hold.py '{way}'")), "memory");
        }
    });
}

#[test]
fn both_limits_hold_without_namespaces() {
    without_namespaces(|| {
        each_user(|site| {
            for way in ["undumpable", "orphan", "named", "deleted"] {
                hit(limited(site, "memory: 100MiB", &format!("python3 hold.py {way}")), "memory");
            }
            let orphans = "for n in $(seq 20); do (setsid sleep 30 &); done; sleep 30";
            hit(limited(site, "processes: 10", orphans), "processes");
            for way in ["forked", "mapped-file"] {
                let script = format!("python3 hold.py {way} small");
                limited(site, "memory: 100MiB, processes: 10", &script).succeeded();
            }
        })
    });
}

#[test]
fn shared_and_reserved_memory_is_not_counted_twice() {
    let site = Fixture::new();
    for way in ["forked", "mapped-file", "mapped-memfd", "reserved"] {
        eprintln!("{way}");
        limited(&site, "memory: 100MiB", &format!("python3 hold.py {way} small")).succeeded();
    }
    let two = "while :; do python3 hold.py private small & python3 hold.py private small; done";
    hit(limited(&site, "memory: 100MiB, timeout: 1m", two), "memory");
}

#[test]
fn a_later_task_is_charged_for_its_own_files_in_the_shared_tmp() {
    both_backends(|site| {
        let contract = "tasks:
           first: {run: head -c 150M /dev/zero >$(mktemp -p TMP)}
           small: {run: sleep 0.2, depends_on: [first], sandbox: {limits: {memory: 100MiB}}}
           large: {run: python3 hold.py $(mktemp -p TMP), depends_on: [small], sandbox: {limits: {memory: 100MiB}}}";
        let in_memory = if site.namespaces { "/tmp" } else { "/dev/shm" };
        site.file("hold.py", HOLD).contract(&contract.replace("TMP", in_memory));
        let receipt = site.run(&["run", "large", "--json"]).exits(124).json();
        assert_eq!(receipt["failed_task"], "large");
    });
}

#[test]
fn the_summary_and_the_receipt_name_the_limit_and_its_mechanism() {
    let site = Fixture::new();
    let five = "for n in 1 2 3 4 5; do sleep $0 & done; wait";
    let limits = "processes: 20, memory: 1GiB, timeout: 10m";
    let step =
        limited(&site, limits, &five.replace("$0", "0.2")).succeeded().json()["steps"][0].take();
    assert_eq!(step["limits"]["timeout"], "timer");
    assert!([json!("watch"), json!("cgroup v2")].contains(&step["limits"]["memory"]));
    contract(&site, "processes: 4", &five.replace("$0", "30"));
    site.run(&["run", "t"]).exits(124).says("sandbox.limits.processes");
    site.run(&["run", "t", "--unconfined"]).exits(124).says("sandbox.limits.processes");
}

#[test]
fn a_fork_bomb_is_stopped_and_leaves_nothing() {
    each_user(|site| {
        // Should the limit fail, the bomb still ends by itself.
        let bomb = "f() { [ $1 -gt 0 ] && { f $(($1 - 1)) & f $(($1 - 1)); }; sleep 30; }; f 10";
        let script = format!("exec 3>lock; flock 3; {bomb}");
        hit(limited(site, "processes: 50", &script), "processes");
        site.unconfined("flock --nonblock lock true").succeeded();
    });
}

#[test]
fn the_limit_holds_while_nobody_reads_the_output() {
    let site = Fixture::new();
    contract(
        &site,
        "memory: 100MiB",
        "exec 3>lock; flock 3; touch held; yes & python3 hold.py private",
    );
    let (unread, theirs) = UnixStream::pair().unwrap();
    let mut child = site
        .pinfold(&["run", "t"])
        .stdout(OwnedFd::from(theirs))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually("the task starts", || site.has("held"));
    site.unconfined("flock --wait 20 lock true").succeeded();
    drop(unread);
    assert_eq!(child.wait().unwrap().code(), Some(124));
}

#[test]
fn nothing_of_a_limited_task_runs_while_pinfold_is_suspended() {
    let site = Fixture::new();
    contract(&site, "memory: 100MiB", "setsid sh -c 'echo ready; exec sleep 6.54321e2' & wait");
    let tmux = Tmux::open(&site);
    let is_stopped =
        || site.unconfined("ps -o stat= -p $(pgrep -xf 'sleep 6.54321e2')").stdout.starts_with('T');
    tmux.enter("pinfold run t").at("ready");
    eventually("it sleeps", || site.unconfined("pgrep -xf 'sleep 6.54321e2'").code == 0);
    tmux.press("C-z").shows("Stopped").at("outer$");
    eventually("the process in another session stops", is_stopped);
    tmux.enter("fg");
    eventually("it goes on", || !is_stopped());
    tmux.press("C-c").ended_with(130);
}

/// A cgroup of the test's own, delegated to the site's user.
struct Scope(tempfile::TempDir);

impl Scope {
    fn new(site: &Fixture) -> Self {
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids").unwrap();
        let dir = tempfile::tempdir_in("/sys/fs/cgroup").unwrap();
        for name in ["", "cgroup.procs", "cgroup.subtree_control"] {
            site.own(&dir.path().join(name));
        }
        Self(dir)
    }

    /// Starts Pinfold in the cgroup, after the shell there has run `first`.
    fn start(&self, site: &Fixture, first: &str) -> std::process::Child {
        let mut shell = site.command("sh");
        shell.args(["-c", &format!("read go; {first} exec \"$0\" run t --json")]).arg(binary());
        let piped = std::process::Stdio::piped;
        let mut child = shell.stdin(piped()).stdout(piped()).stderr(piped()).spawn().unwrap();
        fs::write(self.0.path().join("cgroup.procs"), child.id().to_string()).unwrap();
        drop(child.stdin.take());
        child
    }

    fn run(&self, site: &Fixture, first: &str) -> RunResult {
        self.start(site, first).wait_with_output().unwrap().into()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.path());
    }
}

fn own_cgroups(dir: &Path, pid: &str) -> usize {
    let names = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with(&format!("pinfold-{pid}"))).count()
}

#[test]
#[ignore = "needs cgroup v2 with the memory and pids controllers"]
fn a_delegated_cgroup_keeps_both_limits_and_is_left_as_it_was() {
    each_user(|site| {
        let scope = Scope::new(site);
        let limits = "memory: 32MiB, processes: 10";
        for (script, limit) in [
            ("dd if=/dev/zero of=/dev/null bs=64M count=1; sleep 30", "memory"),
            ("dd if=/dev/zero of=/tmp/held bs=1M count=64; sleep 30", "memory"),
            ("for n in $(seq 20); do sleep 30 & done; wait", "processes"),
        ] {
            contract(site, limits, script);
            let step = hit(scope.run(site, ""), limit);
            assert_eq!(step["limits"], json!({"memory": "cgroup v2", "processes": "cgroup v2"}));
            assert_eq!(own_cgroups(scope.0.path(), ""), 0);
        }
        contract(site, limits, "dd if=/dev/zero of=/dev/null bs=8M count=1");
        scope.run(site, "").succeeded();
        let bystander = "(sleep 600 >/dev/null 2>&1 & echo $! >bystander);";
        let shared = scope.run(site, bystander).succeeded().json();
        site.unconfined("kill $(cat bystander)").succeeded();
        assert_eq!(shared["steps"][0]["limits"]["memory"], "watch");
        let processes = scope.0.path().join("cgroup.procs");
        eventually("the cgroup empties", || fs::read(&processes).unwrap().is_empty());
    });
}

#[test]
#[ignore = "needs cgroup v2 with the memory and pids controllers, and to start in the root cgroup"]
fn the_next_run_removes_the_cgroup_of_a_killed_one() {
    let (site, top) = (Fixture::of(User::Root), Path::new("/sys/fs/cgroup"));
    fs::write(top.join("cgroup.subtree_control"), "+memory +pids").unwrap();
    contract(&site, "processes: 10", "touch held; sleep 600");
    let mut killed = site.pinfold(&["run", "t"]).spawn().unwrap();
    let pid = format!("{}-", killed.id());
    eventually("the task starts", || site.has("held"));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    contract(&site, "processes: 10", "true");
    assert_eq!(own_cgroups(top, &pid), 1);
    eventually("a later run removes it", || {
        site.pinfold(&["run", "t"]).ran().succeeded();
        own_cgroups(top, &pid) == 0
    });
}

#[test]
fn a_task_that_cannot_be_watched_is_stopped() {
    let site = Fixture::new();
    let holder = crate::harness::unshare(&["--mount"], &site.workspace, "echo ready; cat");
    let limits = "processes: 50, timeout: 1m";
    let control = limited(&site, limits, "sleep 0.1").succeeded().json();
    // A cgroup needs no scan.
    if control["steps"][0]["limits"]["processes"] == "watch" {
        contract(&site, limits, "touch started; sleep 30; touch finished");
        let mut run = site.enter(holder.id(), &["--mount"], &site.pinfold(&["run", "t"]));
        let run = run.stderr(std::process::Stdio::piped()).spawn().unwrap();
        eventually("the task starts", || site.has("started"));
        // In the test's own mount namespace, /proc now lists a process that cannot be read.
        let damage = "mount -t tmpfs none /proc && mkdir -p /proc/1/task/1/status";
        let mut inside = std::process::Command::new("nsenter");
        inside.args(["--mount", "--target", &holder.id().to_string()]);
        if !crate::harness::is_root() {
            inside.args(["--user", "--preserve-credentials"]);
        }
        inside.args(["sh", "-c", damage]).ran().succeeded();
        let ran = RunResult::from(run.wait_with_output().unwrap()).exits(125);
        ran.says("the task was stopped").says("cannot scan /proc");
        assert!(!site.has("finished"));
    }
    holder.wait_with_output().unwrap();
}

#[test]
fn a_task_whose_forks_cannot_be_bounded_does_not_start() {
    if lacks_namespaces("the kernel counts forks by user namespace") {
        return;
    }
    let site = Fixture::new();
    let other_pid = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, 0);
    let rule = SeccompRule::new(vec![other_pid.unwrap()]).unwrap();
    let run = || limited(&site, "processes: 50", "touch ran");
    let denied = under_rules([(libc::SYS_prlimit64, vec![rule])].into(), libc::EPERM, run);
    let started = site.has("ran");
    // A cgroup needs no `prlimit`.
    if run().succeeded().json()["steps"][0]["limits"]["processes"] == "watch" {
        denied.exits(125).says("cannot keep the task's limits: prlimit");
        assert!(!started);
    }
    assert!(site.has("ran"));
}

#[test]
fn a_process_whose_name_is_not_text_is_still_counted() {
    let site = Fixture::new();
    site.file(
        "named.py",
        "import ctypes\nctypes.CDLL(None).prctl(15, b'\\xff:)', 0, 0, 0)\nimport hold",
    );
    hit(limited(&site, "memory: 100MiB", "python3 named.py private"), "memory");
    limited(&site, "memory: 100MiB", "python3 named.py private small").succeeded();
}
