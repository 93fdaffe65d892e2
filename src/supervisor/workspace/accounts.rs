//! In a session, each command has a journal and denials of its own. What changes while none runs
//! goes to the background's.

use std::mem::{swap, take};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::WorkspaceGuard;
use super::denials::Denials;
use crate::receipt::{Journal, Step};
use crate::sandbox::broker::Caller;
use crate::sandbox::shadow::Shadows;

#[derive(Default)]
pub struct Accounts {
    /// The background's, then those of the running commands, oldest first. Empty in a plain run.
    all: Vec<Account>,
    /// The one whose journal and denials the guard has in hand.
    open: usize,
    /// The last thread that was looked up, and the leader of its session.
    last: Option<(u32, Option<i32>)>,
    /// How many changes have gone to the background's journal.
    in_background: Arc<AtomicU64>,
}

struct Account {
    /// Each command leads a session, by its number in the sandbox.
    leader: i32,
    journal: Arc<Journal>,
    denials: Denials,
}

impl WorkspaceGuard {
    /// Gives the background a new journal. This comes before any command.
    pub fn renew_background(&mut self, journal: Arc<Journal>, count: Arc<AtomicU64>) {
        self.close_account(0);
        let account = self.account(0, journal);
        match self.accounts.all.first_mut() {
            Some(background) => background.journal = account.journal,
            None => self.accounts.all.push(account),
        }
        count.store(0, Ordering::SeqCst);
        self.accounts.in_background = count;
        self.open_account(self.accounts.all.len() - 1);
    }

    /// The next command then sees all that the host has saved so far.
    pub fn refresh(&mut self) {
        self.update_shadows(Shadows::refresh);
        self.mask_late_secrets();
    }

    pub fn command_starts(&mut self, leader: i32, journal: Arc<Journal>) {
        let account = self.account(leader, journal);
        self.accounts.all.push(account);
        self.open_account(self.accounts.all.len() - 1);
    }

    /// Returns its denials and warnings, with any of the background's. Its journal gets no more.
    pub fn command_ended(&mut self, leader: i32) -> Step {
        let mut step = Step::default();
        let Some(index) = self.accounts.all.iter().rposition(|it| it.leader == leader) else {
            return step;
        };
        self.close_account(index);
        if self.accounts.all.len() == 2 {
            step.warnings = self.git.settle();
        }
        take(&mut self.denials).record(&self.layout, self.rules.get(), &mut step);
        self.open_account(0);
        take(&mut self.denials).record(&self.layout, self.rules.get(), &mut step);
        self.accounts.all.remove(index);
        self.open_account(self.accounts.all.len() - 1);
        step
    }

    /// Takes in hand the account of the command that `caller` descends from. A process that has
    /// left its command's session, or outlived it, counts as the newest command's.
    pub(super) fn attribute(&mut self, caller: &Caller) {
        let Accounts { all, last, in_background, .. } = &mut self.accounts;
        match all.len() {
            0 | 2 => {}
            1 => _ = in_background.fetch_add(1, Ordering::SeqCst),
            count => {
                last.take_if(|(thread, _)| *thread != caller.thread);
                let (_, leader) = *last.get_or_insert_with(|| (caller.thread, leader_of(caller)));
                let own = all.iter().rposition(|it| Some(it.leader) == leader);
                self.open_account(own.filter(|index| *index > 0).unwrap_or(count - 1));
            }
        }
    }

    fn account(&self, leader: i32, journal: Arc<Journal>) -> Account {
        if let Some(git) = &self.layout.git {
            journal.set_repository(&git.repository);
        }
        Account { leader, journal, denials: Denials::default() }
    }

    fn close_account(&mut self, index: usize) {
        if let Some(account) = self.accounts.all.get(index) {
            account.journal.task_ended();
            self.open_account(index);
        }
    }

    fn open_account(&mut self, index: usize) {
        let Accounts { all, open, .. } = &mut self.accounts;
        swap(&mut self.denials, &mut all[*open].denials);
        *open = index;
        swap(&mut self.denials, &mut all[index].denials);
        self.journal = Some(Arc::clone(&all[index].journal));
        self.git.journal.clone_from(&self.journal);
    }
}

fn leader_of(caller: &Caller) -> Option<i32> {
    let status = std::fs::read(format!("/proc/{}/status", caller.thread)).ok()?;
    let line = status.split(|byte| *byte == b'\n').find(|line| line.starts_with(b"NSsid:"))?;
    str::from_utf8(line).ok()?.split_whitespace().last()?.parse().ok()
}
