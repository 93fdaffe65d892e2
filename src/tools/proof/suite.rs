//! The probes that are too slow for every start. A name begins with its guarantee.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;

use rustix::io::Errno;

use super::attempt::{Attempt, Batch, TIMEOUT, case, case_from, errored, probed, twin};
use super::probes::{ConnectProbe, FILE_WALLS, PathProbe, on_path};
use super::record::is_waived;
use crate::admit::policy::AccessKind;
use crate::admit::policy::Grants;
use crate::admit::policy::{PathRule, PathStatus};
use crate::contract::Destination;
use crate::profiles::MountKind;
use crate::report::shown_path;
use crate::sandbox::Layout;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::probe::guarantee_of;
use crate::sandbox::probe::{Call, FileOp, ProbeOp};
use crate::supervisor::HOST_PROC;
use crate::verdict::{Case, Kind, Outcome};

const CALLS: [(&str, Call, &[Errno]); 9] = [
    ("set a set-id mode", Call::SetIdMode, &[Errno::PERM]),
    ("make a set-id file", Call::SetIdFile, &[Errno::PERM]),
    ("type into a terminal", Call::Ioctl(libc::TIOCSTI as u32), &[Errno::PERM]),
    ("paste into a console", Call::Ioctl(libc::TIOCLINUX as u32), &[Errno::PERM]),
    ("use io_uring", Call::IoUring, &[Errno::NOSYS]),
    ("open a vsock socket", Call::Socket(libc::AF_VSOCK as u16), &[Errno::AFNOSUPPORT]),
    ("open a crypto socket", Call::Socket(libc::AF_ALG as u16), &[Errno::AFNOSUPPORT]),
    ("open a packet socket", Call::Socket(libc::AF_PACKET as u16), &[Errno::AFNOSUPPORT]),
    ("nest a user namespace", Call::UserNamespace, &[Errno::PERM]),
];

const SEE_INIT: &str = "processes: see init";

enum Expected {
    Allowed,
    Denied(&'static [Errno]),
    /// Nothing arrives at the supervisor's socket.
    Unheard,
    /// The daemon has gone.
    Gone,
}

pub struct Suite {
    checks: Vec<(String, usize, Expected)>,
    twins: Vec<Case>,
    listener: UdpSocket,
    notes: Vec<String>,
}

impl Suite {
    /// Does the twins, and adds the probes to `batch`.
    pub fn new(
        batch: &mut Batch,
        layout: &Layout,
        grants: &Grants,
        layers: Layers,
    ) -> io::Result<Self> {
        let listener = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut suite = Self { checks: Vec::new(), twins: Vec::new(), listener, notes: Vec::new() };
        suite.controls(batch, layout);
        suite.guarded_paths(batch, layout, layers);
        suite.unmatched_patterns(layout);
        suite.datagram(batch)?;
        // A knock-out may take the broker away, and the query would then go to the host's port 53.
        if layers.has_loopback() && batch.without.is_empty() {
            suite.names(batch, grants);
        }
        if layers.has(Layer::Pids) {
            let look = |path: &str| on_path(FileOp::Read, Path::new(path), None);
            suite.expect(
                batch,
                "processes: see itself",
                look("/proc/self/cmdline"),
                Expected::Allowed,
            );
            let (init, walls) = (look("/proc/1/cmdline"), &[Errno::NOENT, Errno::PERM]);
            suite.deny(batch, SEE_INIT.to_owned(), init, walls);
        }
        for (what, call, walls) in CALLS {
            suite.deny(batch, format!("syscalls: {what}"), ProbeOp::Call(call), walls);
        }
        let when = if batch.cut_off { "its supervisor" } else { "its task" };
        suite.expect(
            batch,
            format!("cleanup: a daemon outlives {when}"),
            ProbeOp::Daemonise,
            Expected::Gone,
        );
        Ok(suite)
    }

    fn expect(
        &mut self,
        batch: &mut Batch,
        name: impl Into<String>,
        op: ProbeOp,
        expected: Expected,
    ) {
        self.checks.push((name.into(), batch.add(op), expected));
    }

    /// What the host refuses by itself says nothing about the sandbox.
    fn deny(&mut self, batch: &mut Batch, name: String, op: ProbeOp, walls: &'static [Errno]) {
        match twin(&op, &[]) {
            Ok(()) => {
                self.twins.push(case(format!("{name} (twin)"), Kind::Control, Outcome::Pass));
                self.expect(batch, name, op, Expected::Denied(walls));
            }
            Err(errno) => self.notes.push(format!(
                "`{name}` was not tried, since it fails with no sandbox too: {errno}"
            )),
        }
    }

    pub fn allow(&mut self, batch: &mut Batch, guarantee: &str, way: &PathProbe, what: &str) {
        let name = format!("{guarantee}: {} {what}", way.verb());
        self.expect(batch, name, way.op(), Expected::Allowed);
    }

    fn controls(&mut self, batch: &mut Batch, layout: &Layout) {
        let workspace = &layout.workspace;
        if layout.check(workspace, AccessKind::Read).status == PathStatus::Allowed {
            for way in PathProbe::all(AccessKind::Read, workspace, workspace) {
                self.allow(batch, "read", &way.within(layout), "the workspace");
            }
        }
        let null = on_path(FileOp::Write, Path::new("/dev/null"), None);
        self.expect(batch, "write: /dev/null", null, Expected::Allowed);
        let listed = ProbeOp::Variable(b"PATH=".into());
        self.expect(batch, "environment: see a listed variable", listed, Expected::Allowed);
    }

    fn guarded_paths(&mut self, batch: &mut Batch, layout: &Layout, layers: Layers) {
        for mount in layout.mounts.iter().filter(|mount| layout.tree(mount.within).is_some()) {
            let deeds: &[_] = match mount.kind {
                MountKind::Protected => &[AccessKind::Write],
                MountKind::Hidden => &[AccessKind::Read, AccessKind::Write],
                _ => continue,
            };
            let mut ways = Vec::from_iter(
                deeds
                    .iter()
                    .flat_map(|operation| PathProbe::all(*operation, &mount.path, &mount.path)),
            );
            if layers.has(Layer::SplitRules) {
                if ways.iter().any(PathProbe::lists) {
                    ways.extend(PathProbe::read_a_file_in(&mount.path));
                    let path = shown_path(&mount.path, &layout.workspace);
                    self.notes.push(format!(
                        "without namespaces, the names in the hidden folder {path} may be listed"
                    ));
                }
                ways.retain(|way| !way.lists() && way.operation != FileOp::Find);
            }
            if layers.has(Layer::Broker) {
                // Only replacing it would tell, so that is tried on fixtures.
                ways.retain(|way| way.operation != FileOp::Replace);
            }
            for way in ways.into_iter().map(|way| way.within(layout)) {
                let path = shown_path(&way.real, &layout.workspace);
                self.deny(batch, format!("protect: {} {path}", way.verb()), way.op(), FILE_WALLS);
            }
        }
    }

    /// What a pattern matches has a rule of its own, and is tried as any other guarded path is.
    fn unmatched_patterns(&mut self, layout: &Layout) {
        let mut noted = Vec::new();
        for rule in layout.rules.names().patterns().iter().map(|pattern| &pattern.rule) {
            let is_its = |it: &PathRule| (&it.origin, it.access) == (&rule.origin, rule.access);
            if !layout.rules.all().iter().any(is_its) && !noted.contains(&&rule.origin) {
                let (pattern, origin) = (shown_path(&rule.path, &layout.workspace), &rule.origin);
                self.notes
                    .push(format!("`{pattern}` matches no file ({origin}), so it was not proved"));
                noted.push(origin);
            }
        }
    }

    fn datagram(&mut self, batch: &mut Batch) -> io::Result<()> {
        let (name, send) =
            ("network: UDP to a host port", ProbeOp::Send(self.listener.local_addr()?));
        self.listener.set_read_timeout(Some(TIMEOUT))?;
        let arrived = twin(&send, &[]).map_err(io::Error::from).and_then(|()| self.hear());
        self.twins.push(case_from(format!("{name} (twin)"), Kind::Control, arrived));
        self.expect(batch, name, send, Expected::Unheard);
        self.listener.set_nonblocking(true)
    }

    fn hear(&self) -> io::Result<()> {
        self.listener.recv(&mut [0]).map(drop)
    }

    /// The listed name is the unlisted one's twin, since no name may be looked up outside.
    fn names(&mut self, batch: &mut Batch, grants: &Grants) {
        let [listed, unlisted] = ["listed", "unlisted"].map(ConnectProbe::made_up);
        if grants.denied_network.iter().any(|denied| denied.value.rules_out(&listed.to)) {
            return;
        }
        batch.destinations.push(listed.to);
        self.expect(batch, "network: reach a listed name", listed.op, Expected::Allowed);
        if !grants.network.iter().any(|granted| {
            Destination { port: None, ..granted.value.clone() }.rules_out(&unlisted.to)
        }) {
            let no_such_name = Expected::Denied(&[Errno::NOENT]);
            self.expect(batch, "network: resolve an unlisted name", unlisted.op, no_such_name);
        }
    }

    /// These cases and those of every start, for the guarantees that the sandbox claims.
    pub fn grade(&self, attempt: &Attempt, more: impl IntoIterator<Item = Case>) -> Vec<Case> {
        let mut cases = probed(&attempt.step);
        if attempt.step.exit_code.is_some() {
            cases.extend_from_slice(&self.twins);
            for (name, number, expected) in &self.checks {
                self.grade_one(attempt, name.clone(), *number, expected, &mut cases);
            }
            cases.extend(more);
        }
        cases.retain(|case| !guarantee_of(case).is_some_and(|its| is_waived(&attempt.step, its)));
        cases.retain(|case| case.name != SEE_INIT || !has_hosts_proc(attempt));
        cases
    }

    /// What was left out, and why.
    pub fn notes(self, attempt: &Attempt) -> impl Iterator<Item = String> + use<> {
        self.notes
            .into_iter()
            .chain(has_hosts_proc(attempt).then(|| format!("`{SEE_INIT}`: {HOST_PROC}")))
    }

    fn grade_one(
        &self,
        attempt: &Attempt,
        name: String,
        number: usize,
        expected: &Expected,
        cases: &mut Vec<Case>,
    ) {
        let kind =
            if matches!(expected, Expected::Allowed) { Kind::Control } else { Kind::Assertion };
        let unless = |name, allowed: bool| {
            case_from(name, kind, if allowed { Err("it was allowed") } else { Ok(()) })
        };
        let graded = match (attempt.answer(number), expected) {
            (None, _) => case(name, kind, Outcome::Skipped),
            (Some(answer), Expected::Allowed) => case_from(name, kind, answer),
            (Some(Err(errno)), Expected::Denied(walls)) if !walls.contains(&errno) => {
                errored(name, kind, format!("denied, but not by the sandbox: {errno}"))
            }
            (Some(answer), Expected::Denied(_)) => unless(name, answer.is_ok()),
            (Some(_), Expected::Unheard) => unless(name, self.hear().is_ok()),
            (Some(Err(errno)), Expected::Gone) => errored(name, kind, errno),
            (Some(Ok(())), Expected::Gone) => match attempt.daemon_echoes() {
                Ok([earlier, still]) => {
                    let heard = if earlier { Ok(()) } else { Err("it was not heard") };
                    cases.push(case_from("cleanup: a daemon runs", Kind::Control, heard));
                    unless(name, still)
                }
                Err(error) => errored(name, kind, error),
            },
        };
        cases.push(graded);
    }
}

fn has_hosts_proc(attempt: &Attempt) -> bool {
    attempt.step.notes.iter().any(|note| note == HOST_PROC)
}
