//! A real terminal: an unconfined interactive bash in a tmux server of the test's own.

use std::time::{Duration, Instant};

use crate::harness::{Fixture, Run, binary};

pub struct Tmux<'a>(&'a Fixture);

impl<'a> Tmux<'a> {
    /// Its prompt is `outer$`, and `pinfold` is on its `PATH`.
    pub fn open(site: &'a Fixture) -> Self {
        site.link(site.outside.join("bin/pinfold"), binary());
        let path = format!("PATH={}/bin:/usr/bin:/bin", site.outside.display());
        let tmux = Self(site);
        let start = ["-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "60"];
        tmux.call(&[&start[..], &["env", &path, "PS1=outer$ ", "bash", "--norc"]].concat());
        tmux.at("outer$");
        tmux
    }

    pub fn call(&self, args: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        tmux.arg("-S").arg(self.0.outside.join("tmux")).args(args).ran().succeeded().stdout
    }

    pub fn press(&self, key: &str) -> &Self {
        self.call(&["send-keys", key]);
        self
    }

    pub fn enter(&self, line: &str) -> &Self {
        self.call(&["send-keys", "-l", line]);
        // Until the shell has echoed the line, its prompt would pass for the next one.
        self.until("the typed line", |screen| {
            !matches!(screen.trim_end().lines().last(), Some("outer$" | "inner$"))
        });
        self.press("Enter")
    }

    /// Types `fg`, and waits until the shell names the job. The task's terminal may have echoed
    /// `^Z` too late to be shown before the stop, so that can follow.
    #[track_caller]
    pub fn resume(&self, job: &str) -> &Self {
        self.enter("fg").until(job, |screen| {
            let since = screen.rsplit_once("$ fg").map_or("", |(_, since)| since);
            since.trim_start().starts_with(job) && !since.contains("Stopped")
        })
    }

    pub fn screen(&self) -> String {
        self.call(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return self;
            }
            assert!(Instant::now() < deadline, "never saw {what:?} in:\n{}", screen.trim_end());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contains(text))
    }

    /// Waits until the last line is `prompt` and nothing more.
    #[track_caller]
    pub fn at(&self, prompt: &str) -> &Self {
        self.until(prompt, |screen| screen.trim_end().lines().last() == Some(prompt))
    }

    /// Waits for the outer prompt, and checks the status of the last command there.
    #[track_caller]
    pub fn ended_with(&self, code: u8) -> &Self {
        self.at("outer$").enter("code=$?; clear; echo status=$code.");
        self.shows(&format!("status={code}.\nouter$")).enter("clear");
        self.until("a clear screen", |screen| screen.trim() == "outer$")
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let mut tmux = self.0.command("tmux");
        tmux.arg("-S").arg(self.0.outside.join("tmux")).arg("kill-server").ran();
    }
}
