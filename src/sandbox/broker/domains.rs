//! Keeps a process that has narrowed itself with Landlock from regaining anything through the broker.
//!
//! The broker enforces the same ruleset on a thread of its own, which then makes that process's
//! calls. It knows the process and its descendants by a mark in the hard `RLIMIT_LOCKS`, which the
//! kernel inherits and otherwise ignores.

use std::cell::OnceCell;
use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Sender, channel, sync_channel};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::request::{ELSEWHERE, Reply, Request, Served};
use crate::sys::calls::{hard_lock_limit, landlock_allow, landlock_create, landlock_enforce};

/// Beyond this many, a domain whose first process has ended is dropped, and its rest get no service.
const KEPT: usize = 64;
const MAX_DOMAINS: usize = 1024;

/// A thread in a Landlock domain. It ends when this is dropped.
pub struct Domain(Sender<Box<dyn FnOnce() + Send>>);

pub struct Domains {
    task_ruleset: Option<OwnedFd>,
    task: OnceCell<Result<Domain>>,
    /// By mark, each with a pidfd of the process that made it.
    nested: HashMap<u64, (Domain, OwnedFd)>,
    /// The newest rulesets that the broker made for the task, by thread and descriptor.
    rulesets: VecDeque<((u32, i32), OwnedFd)>,
    /// Marks count down from here, since a hard limit can only fall.
    unmarked: u64,
    marks: u64,
}

impl Domain {
    /// The new thread starts in the domain of the calling one.
    fn enter(ruleset: OwnedFd) -> Result<Self> {
        let (sender, jobs) = channel::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::Builder::new().name("broker-domain".into());
        thread.spawn(|| jobs.into_iter().for_each(|job| job())).map_err(|_| Errno::NOMEM)?;
        let domain = Self(sender);
        domain.run(move || {
            rustix::thread::set_no_new_privs(true)?;
            landlock_enforce(ruleset.as_fd())
        })?;
        Ok(domain)
    }

    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = sync_channel(1);
        self.0.send(Box::new(move || drop(sender.send(job())))).map_err(|_| Errno::IO)?;
        result.recv().map_err(|_| Errno::IO)?
    }
}

impl Domains {
    pub fn new(task_ruleset: Option<OwnedFd>) -> Self {
        let unmarked = getrlimit(Resource::Locks).maximum.unwrap_or(u64::MAX).min(i64::MAX as u64);
        Self {
            task_ruleset,
            task: OnceCell::new(),
            nested: HashMap::new(),
            rulesets: VecDeque::new(),
            unmarked,
            marks: 0,
        }
    }

    pub fn keep_ruleset(&mut self, thread: u32, number: i32, ruleset: OwnedFd) {
        self.rulesets.truncate(KEPT);
        self.rulesets.push_front(((thread, number), ruleset));
    }

    /// Runs `job` under the task's own Landlock rules.
    pub fn as_task<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(ruleset) = &self.task_ruleset else { return job() };
        let enter = || Domain::enter(fcntl_dupfd_cloexec(ruleset, 0)?);
        self.task.get_or_init(enter).as_ref().map_err(|errno| *errno)?.run(job)
    }
}

fn has_ended(process: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

impl Request<'_> {
    /// `None` when the caller has not narrowed itself.
    pub fn mark(&self) -> Result<Option<u64>> {
        let domains = &self.state.domains;
        if domains.marks == 0 {
            return Ok(None);
        }
        Ok(Some(hard_lock_limit(self.thread())?).filter(|mark| *mark < domains.unmarked))
    }

    /// An error when the caller gets no service.
    pub fn domain(&self) -> Result<Option<&Domain>> {
        let find = |mark| self.state.domains.nested.get(&mark).map(|(domain, _)| domain);
        self.mark()?.map(|mark| find(mark).ok_or(Errno::ACCESS)).transpose()
    }

    /// Makes a call that Landlock has a say in.
    pub fn act<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.domain()? {
            Some(domain) => domain.run(call),
            None => call(),
        }
    }

    /// Where the broker could not copy the ruleset later, it makes it, and keeps a descriptor.
    pub fn create_ruleset(&self, attributes: &[u8]) -> Served<Reply> {
        if matches!(self.state.proc.duplicate(self.thread(), i32::MAX), Err(Errno::BADF)) {
            return Err(ELSEWHERE);
        }
        let ruleset = landlock_create(attributes)?;
        Ok(Reply::Ruleset([fcntl_dupfd_cloexec(&ruleset, 0)?, ruleset]))
    }

    fn ruleset(&self, number: i32) -> Result<OwnedFd> {
        let mut kept = self.state.domains.rulesets.iter();
        match kept.find(|(key, _)| *key == (self.thread(), number)) {
            Some((_, ruleset)) => fcntl_dupfd_cloexec(ruleset, 0),
            None => self.state.proc.duplicate(self.thread(), number),
        }
    }

    /// The kernel narrows the caller only once it has its mark.
    pub fn restrict(&mut self, ruleset: i32) -> Served<()> {
        let ruleset = self.ruleset(ruleset);
        let domain = match ruleset.and_then(|ruleset| self.act(|| Domain::enter(ruleset))) {
            Err(errno @ (Errno::BADF | Errno::BADFD)) => return Err(errno.into()),
            domain => domain,
        };
        let process = self.state.proc.pidfd(self.thread());
        self.still_waits()?;
        let (thread, domains) = (Pid::from_raw(self.thread() as i32), &mut self.state.domains);
        domains.marks += 1;
        let mark = domains.unmarked.checked_sub(domains.marks).ok_or(Errno::PERM)?;
        let limit = Rlimit { current: Some(mark), maximum: Some(mark) };
        prlimit(Some(thread.ok_or(Errno::SRCH)?), Resource::Locks, limit)?;
        if domains.nested.len() >= KEPT {
            domains.nested.retain(|_, (_, process)| !has_ended(process));
        }
        if let (Ok(domain), Ok(process)) = (domain, process)
            && domains.nested.len() < MAX_DOMAINS
        {
            domains.nested.insert(mark, (domain, process));
        }
        Err(ELSEWHERE)
    }

    /// A rule belongs to an inode, and the view's directories at and above a tree may not be the
    /// host's. So the rule is repeated for the real ones, and the kernel then adds the task's own.
    pub fn add_rule(&self, ruleset: i32, access: u64, beneath: i32) -> Served<()> {
        let (proc, regions) = (&self.state.proc, &self.state.regions);
        let repeat = || -> Served<()> {
            let path = proc.path(self.thread(), beneath)?;
            let inner = regions.trees().filter(|top| top.starts_with(&path));
            let itself = Some(path.as_path()).filter(|path| regions.kind(path).is_tree());
            for path in inner.chain(itself) {
                let (real, _) = self.look(path.to_owned())?.pin()?;
                let ruleset = self.ruleset(ruleset)?;
                self.still_waits()?;
                // A single file takes no rule with a directory's rights.
                let _ = landlock_allow(ruleset.as_fd(), real.as_fd(), access);
            }
            Ok(())
        };
        if self.state.read_only_mounts {
            // Without the repetition the process can only do less.
            let _ = repeat();
        }
        Err(ELSEWHERE)
    }
}
