//! The library, from a multi-threaded tokio program. It has a process of its own, since it looks at
//! that process's signals and children.

#[allow(dead_code, reason = "the other tests use the rest")]
mod filter;
#[allow(dead_code, reason = "the other tests use the rest")]
mod harness;

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use harness::{Fixture, Run, each_user};
use pinfold::{
    Ask, Error, Event, Lane, Output, Project, Request, RunOptions, SessionCommand, SessionError,
    SessionOptions, Settings, Status,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

const CONTRACT: &str = r#"
agent: {safe_tasks: [echo, both, slow, lookup]}
tasks:
  echo:
    run: cat; test ! -e /tmp/mark && touch /tmp/mark && echo "$OTA_INPUT_WORD"
    inputs: {word: {default: none}}
  both: {run: "true", depends_on: [echo]}
  slow: {run: "echo started; exec sleep 600"}
  lookup: {run: getent hosts unlisted.test}
  publish: {run: touch released}
"#;

fn project(site: &Fixture) -> Arc<Project> {
    Arc::new(Project::open(site.contract(CONTRACT).host(), Default::default()).unwrap())
}

fn ask(task: &str) -> Ask {
    Ask::Task(task.into(), Request::new(Lane::Agent))
}

/// One file of each of this process's threads.
fn of_threads(file: &str) -> Vec<String> {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
}

/// What is ignored, caught and, in the calling thread, blocked. The C library's own two are left out.
fn signal_state() -> Vec<u64> {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let masks = ["SigBlk:", "SigIgn:", "SigCgt:"];
    let lines = status.lines().filter(|line| masks.iter().any(|mask| line.starts_with(mask)));
    lines.map(|line| u64::from_str_radix(line[7..].trim(), 16).unwrap() & !(3 << 31)).collect()
}

async fn echoes_its_own_word(project: Arc<Project>, word: String) {
    let request =
        Request { inputs: vec![("word".into(), word.clone())], ..Request::new(Lane::Agent) };
    let heard = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&heard);
    let running =
        project.start(Ask::Task("echo".into(), request), Settings::default(), move |event| {
            if let Event::Output(_, bytes) = event {
                kept.lock().unwrap().extend_from_slice(bytes);
            }
        });
    let receipt = running.await.unwrap();
    assert_eq!(receipt.status, Status::Succeeded, "{receipt:#?}");
    assert_eq!(*heard.lock().unwrap(), format!("{word}\n").as_bytes());
}

async fn is_cancelled(project: Arc<Project>, by_dropping: bool) {
    let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
    let running =
        project.start(ask("slow"), Settings::default(), move |_| tell.send(()).unwrap_or(()));
    told.recv().await.unwrap();
    if by_dropping {
        drop(running);
        while told.recv().await.is_some() {}
    } else {
        running.cancel();
        assert_eq!(running.await.unwrap().exit_code, Some(143));
    }
}

/// The blocking call, on a worker of the runtime. A look-up starts the relay's own runtime.
async fn blocks_a_worker(project: Arc<Project>, task: &str, status: Status) {
    let options = RunOptions {
        jobs: 2,
        until_ready: false,
        output: Output::Capture(&|_, _| {}),
        progress: None,
    };
    assert_eq!(project.run(&ask(task), Settings::default(), &options).unwrap().status, status);
}

/// Commands from several threads share one home, and a change of policy ends the session.
fn holds_a_session(site: &Fixture, project: &Project) {
    let session = project.session(SessionOptions::new(Lane::Agent)).unwrap().unwrap();
    let run = |script: &str, input: &str| {
        let heard = Mutex::new(String::new());
        let hear = |_, bytes: &[u8]| *heard.lock().unwrap() += str::from_utf8(bytes).unwrap();
        let command =
            SessionCommand { input: input.into(), ..SessionCommand::new(["sh", "-c", script]) };
        let ran = session.run(&command, Output::Capture(&hear));
        ran.map(|receipt| (receipt.exit_code.unwrap(), heard.into_inner().unwrap()))
    };
    std::thread::scope(|scope| {
        for word in ["a\n", "b\n", "c\n"] {
            scope.spawn(move || assert_eq!(run("tee -a ~/all", word).unwrap(), (0, word.into())));
        }
    });
    assert_eq!(run("sleep 600 & sort ~/all; exit 3", "").unwrap(), (3, "a\nb\nc\n".into()));
    assert_eq!(run("getent hosts unlisted.test", "").unwrap().0, 2);
    assert_eq!(session.refused(), ["unlisted.test"]);
    session.allow(&"unlisted.test".parse().unwrap()).unwrap();
    assert!(session.refused().is_empty());

    site.policy("deny: {read: [a]}");
    assert!(matches!(run("touch released", ""), Err(Error::Session(SessionError::Ended { .. }))));
    assert!(session.stop().unwrap().notes.concat().contains("policy changed"));
}

async fn under_load(project: Arc<Project>) {
    let mut all = JoinSet::new();
    for round in 0..12 {
        let project = || Arc::clone(&project);
        for word in 0..4 {
            all.spawn(echoes_its_own_word(project(), format!("{round}-{word}")));
        }
        all.spawn(is_cancelled(project(), round % 2 == 0));
        all.spawn(blocks_a_worker(project(), "both", Status::Succeeded));
        all.spawn(blocks_a_worker(project(), "lookup", Status::Failed));
        all.spawn(blocks_a_worker(project(), "publish", Status::Blocked));
        // The program's own children stay its own to wait for.
        all.spawn(async {
            let own = tokio::process::Command::new("sh").args(["-c", "exit 5"]).status().await;
            assert_eq!(own.unwrap().code(), Some(5));
        });
    }
    tokio::time::timeout(Duration::from_secs(120), all.join_all()).await.unwrap();
}

#[test]
fn runs_share_a_busy_process_and_leave_it_as_it_was() {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = runtime.unwrap();
    let _entered = runtime.enter();
    let [mut own, _children] =
        [SignalKind::user_defined1(), SignalKind::child()].map(|kind| signal(kind).unwrap());
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    harness::heed_signals();
    let before = (signal_state(), descriptors());
    each_user(|site| {
        let project = project(site);
        runtime.block_on(under_load(Arc::clone(&project)));
        runtime.block_on(blocks_a_worker(Arc::clone(&project), "both", Status::Succeeded));
        holds_a_session(site, &project);
        assert!(!site.has("released"));
        // The ledger is this process's, whoever owns the site.
        let mut verify = std::process::Command::new(harness::binary());
        verify.args(["receipts", "verify"]).env_clear().env("HOME", &site.home).ran().succeeded();
    });
    assert_eq!(of_threads("children").concat().trim(), "");
    // What a session's background processes printed is read to its end on a thread of its own.
    harness::eventually("all is closed", || descriptors() <= before.1);
    assert_eq!((signal_state(), descriptors()), before);
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::USR1)
        .unwrap();
    runtime.block_on(own.recv()).unwrap();
}
