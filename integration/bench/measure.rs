//! Timing, and the table that it goes into.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::harness::{Fixture, User, is_root};

/// A site of whoever runs the benchmark.
pub fn site() -> Fixture {
    Fixture::of(if is_root() { User::Root } else { User::Ordinary })
}

/// A program on the caller's own `PATH`.
pub fn installed(name: &str) -> Option<PathBuf> {
    let dirs = std::env::var_os("PATH")?;
    std::env::split_paths(&dirs).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// The start that every other is compared with.
pub fn bubblewrap(site: &Fixture) -> Command {
    let mut command = site.command(installed("bwrap").expect("the benchmark needs bubblewrap"));
    command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]);
    command.arg("--bind").args([&site.workspace; 2]);
    command.args(["--unshare-all", "--die-with-parent", "--new-session", "/bin/true"]);
    command
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median milliseconds of each command, which must end with its exit code. They take turns in
/// short blocks, so that a slow spell of the machine falls on all, and the first run of each block
/// is dropped, so that none pays for the teardown of another.
pub fn medians<const N: usize>(runs: usize, mut commands: [(Command, i32); N]) -> [f64; N] {
    let block = (runs / 10).clamp(1, 10);
    let mut samples = [const { Vec::new() }; N];
    for round in 0..runs.div_ceil(block) {
        for ((command, code), samples) in commands.iter_mut().zip(&mut samples) {
            command.stdout(Stdio::null()).stderr(Stdio::null());
            let mut time = || {
                let began = Instant::now();
                let status = command.status().unwrap();
                let took = began.elapsed();
                assert_eq!(
                    status.code(),
                    Some(*code),
                    "{:?}",
                    command.stderr(Stdio::piped()).output()
                );
                took.as_secs_f64() * 1000.0
            };
            if block > 1 || round == 0 {
                time();
            }
            samples.extend(std::iter::repeat_with(time).take(block));
        }
    }
    samples.map(median)
}

/// As [`medians`], for work that is not a whole process.
pub fn in_turns<const N: usize>(mut works: [&mut dyn FnMut(); N]) -> [f64; N] {
    const RUNS: usize = 300;
    const BLOCK: usize = 10;
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..RUNS / BLOCK {
        for (work, samples) in works.iter_mut().zip(&mut samples) {
            let timed = std::iter::repeat_with(|| {
                let began = Instant::now();
                work();
                began.elapsed().as_secs_f64() * 1000.0
            });
            samples.extend(timed.skip(1).take(BLOCK));
        }
    }
    samples.map(median)
}

/// Megabytes: the supervisor's peak, and what init holds beside the pages of the same binary.
pub fn peak_memory(pid: u32) -> f64 {
    let inits = children(pid).into_iter().map(|init| megabytes(init, "status", "RssAnon:"));
    megabytes(pid, "status", "VmHWM:") + inits.sum::<f64>()
}

/// A field of a process's file in `/proc`.
pub fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let lists = threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// What a row must reach and what it aims for: ratios to its peer, or amounts where it has none.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64, f64),
    AtLeast(f64, f64),
}

pub struct Table {
    missed: usize,
}

impl Table {
    pub fn begin(user: &str) -> Self {
        println!(
            "\nAs {user}:\n\n| work | Pinfold | peer | ratio | must | goal | met |\n|---|---|---|---|---|---|---|"
        );
        Self { missed: 0 }
    }

    pub fn compare(
        &mut self,
        work: &str,
        unit: &str,
        ours: f64,
        (peer, theirs): (&str, f64),
        target: Target,
    ) {
        let judged = self.judge(ours / theirs, "x", target);
        row(work, unit, ours, (peer, theirs), &judged);
    }

    /// A row that is not Pinfold's, and has no target.
    pub fn beside(&self, work: &str, unit: &str, figure: f64, peer: (&str, f64)) {
        row(work, unit, figure, peer, "| |");
    }

    pub fn amount(&mut self, work: &str, unit: &str, ours: f64, target: Target) {
        let judged = self.judge(ours, &format!(" {unit}"), target);
        println!("| {work} | {} {unit} | | | {judged} |", figure(ours));
    }

    /// A row that could not be measured counts as missed.
    pub fn unmeasured(&mut self, work: &str, needs: &str) {
        self.missed += 1;
        println!("| {work} | not measured: needs {needs} | | | | | |");
    }

    pub fn met(&self) -> bool {
        self.missed == 0
    }

    fn judge(&mut self, value: f64, unit: &str, target: Target) -> String {
        let (must, goal, sign) = match target {
            Target::AtMost(must, goal) => (must, goal, 1.0),
            Target::AtLeast(must, goal) => (must, goal, -1.0),
        };
        let reached = [(goal, "goal"), (must, "must")]
            .into_iter()
            .find(|(bound, _)| sign * value <= sign * bound);
        self.missed += usize::from(reached.is_none());
        format!("{must}{unit} | {goal}{unit} | {}", reached.map_or("MISSED", |(_, name)| name))
    }
}

fn row(work: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), judged: &str) {
    let (ratio, ours, theirs) = (ours / theirs, figure(ours), figure(theirs));
    println!("| {work} | {ours} {unit} | {peer}: {theirs} {unit} | {ratio:.2}x | {judged} |");
}

/// Three significant digits.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
