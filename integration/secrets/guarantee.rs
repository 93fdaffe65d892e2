//! The value is in nothing that a task can read, and in no process inside.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use super::site::{TOKEN, as_one_user, everywhere};
use crate::harness::{Fixture, Run, each_backend, is_root};

const BROKERED: [&str; 5] = ["exec", "--json", "--secret", "TOKEN@api.test", "--"];

#[test]
fn the_probe_passes_beside_its_control_and_only_for_a_task_with_a_secret() {
    each_backend(|site| {
        let receipt =
            site.pinfold(&BROKERED).arg("true").env("TOKEN", TOKEN).ran().succeeded().json();
        let step = &receipt["steps"][0];
        assert_eq!(step["guarantees"].as_object().unwrap().len(), 11);
        let cases = step["probes"]["cases"].as_array().unwrap().iter();
        let ours = cases
            .filter(|case| case["name"].as_str().unwrap().starts_with("secrets: TOKEN@api.test"));
        assert_eq!(
            Vec::from_iter(ours.map(|case| &case["kind"])),
            ["control", "assertion", "assertion"]
        );
        assert!(
            site.run(&["exec", "--json", "--", "true"]).json()["steps"][0]["guarantees"]["secrets"]
                .is_null()
        );
    });
}

/// A debug build ends an init that allocates.
#[test]
fn init_allocates_nothing_where_the_auxiliary_vector_must_be_read_from_proc() {
    const PR_GET_AUXV: u64 = 0x4155_5856;
    each_backend(|site| {
        crate::filter::answering(&[(libc::SYS_prctl, Some((0, PR_GET_AUXV)))], libc::EINVAL, || {
            site.pinfold(&BROKERED).arg("true").env("TOKEN", TOKEN).ran().succeeded();
        })
    });
}

#[test]
fn a_task_that_could_read_the_value_does_not_start() {
    each_backend(|site| {
        let run = |flags: &[&str]| {
            let mut command = site.pinfold(
                &[&["exec", "--secret", "TOKEN@api.test"], flags, &["--", "touch", "ran"]].concat(),
            );
            command.env("TOKEN", TOKEN).env("COPY", format!("a {TOKEN} b")).ran().never_says(TOKEN)
        };
        run(&["--env", "COPY"]).exits(125).says("it is in the variable COPY");
        let key = site.outside.join("key");
        site.file(&key, TOKEN).file(".env", format!("TOKEN={TOKEN}"));
        run(&["--read", key.to_str().unwrap()]).exits(125).says("outside/key");
        site.file("notes.txt", TOKEN);
        run(&[]).exits(125).says("work/notes.txt");
        assert!(!site.has("ran"));
        run(&["--waive", "secrets"]).succeeded();
        site.file("notes.txt", "");
        run(&["--env", "TOKEN"]).succeeded();
    });
}

/// The private writable memory of a process.
fn memory(pid: &str) -> Vec<u8> {
    let (file, mut all) = (std::fs::File::open(format!("/proc/{pid}/mem")).unwrap(), Vec::new());
    for line in std::fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw"))
    {
        let [start, end] = [0, 1].map(|index| {
            u64::from_str_radix(line.split(['-', ' ']).nth(index).unwrap(), 16).unwrap()
        });
        let mut bytes = vec![0; (end - start) as usize];
        if file.read_exact_at(&mut bytes, start).is_ok() {
            all.append(&mut bytes);
        }
    }
    all
}

fn descendants(pid: &str) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children = String::from_iter(
        threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))),
    );
    children
        .split_whitespace()
        .flat_map(|child| descendants(child).into_iter().chain([child.to_owned()]))
        .collect()
}

#[test]
fn neither_a_secret_nor_the_authoritys_key_is_in_a_process_inside() {
    // The key has no form to search for, but it is kept beside the authority's name.
    const AUTHORITY: &[u8] = b"Pinfold run ";
    if !is_root() {
        return;
    }
    everywhere(|site| {
        let hold = "echo waiting; read line";
        site.files.contract(&format!(
            "tasks:\n  before: {{run: {hold}}}\n  after: {{run: {hold}, depends_on: [secret]}}\n  secret:\n    depends_on: [before]\n    \
             run: curl -fsSo /dev/null https://api.test/?$TOKEN && {hold}\n    sandbox: {{network: [api.test], secrets: [TOKEN@api.test]}}\n"
        ));
        site.run(&["trust", "--yes"]).succeeded();
        let mut run = site
            .pinfold(&["run", "after"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (supervisor, mut lines) =
            (run.id().to_string(), BufReader::new(run.stdout.take().unwrap()).lines());
        for task in ["before", "secret", "after"] {
            assert_eq!(lines.next().unwrap().unwrap(), "waiting");
            let holds = |pid: &str| {
                let memory = memory(pid);
                [TOKEN.as_bytes(), AUTHORITY]
                    .map(|part| memchr::memmem::find(&memory, part).is_some())
            };
            assert_eq!(holds(&supervisor), [true, task != "before"]);
            // An init that waits for the next task has no sandbox yet, and no child.
            let inits =
                descendants(&supervisor).into_iter().filter(|pid| !descendants(pid).is_empty());
            let inside: Vec<_> =
                inits.flat_map(|init| descendants(&init).into_iter().chain([init])).collect();
            assert!(
                inside.len() >= 2 && inside.iter().all(|pid| holds(pid) == [false; 2]),
                "{task}"
            );
            std::io::Write::write_all(run.stdin.as_mut().unwrap(), b"\n").unwrap();
        }
        assert!(run.wait().unwrap().success());
    });
}

#[test]
fn no_log_receipt_or_state_file_holds_a_value() {
    as_one_user(|site| {
        let script = "curl -sS -u me:$TOKEN https://api.test/echo/$TOKEN; curl -sS -X TRACE https://api.test/$TOKEN; false";
        let mut command = site.pinfold(&[
            "exec",
            "--trace",
            "--net",
            "api.test",
            "--secret",
            "TOKEN@api.test",
            "--",
            "sh",
            "-c",
            script,
        ]);
        command.env("PINFOLD_LOG", "trace").ran().says("/echo/tok_").never_says(TOKEN);
        assert_eq!(site.asked(), [format!("GET /echo/{TOKEN}!")]);
        site.unconfined("grep -rqF /echo/tok_ ~; ! grep -rF $TOKEN ~").succeeded();
    });
}

#[test]
fn an_installations_settings_stay_readable_when_one_of_them_is_unknown() {
    each_backend(|site| {
        let prefix = site.home.join("node");
        site.file(prefix.join("bin/tool"), "").file(prefix.join("pyvenv.cfg"), "");
        site.file(prefix.join("etc/npmrc"), "fund=false\nown-pin=FAKESECRET\n");
        let mut cat = site.pinfold(&["exec", "--", "cat"]);
        cat.arg(prefix.join("etc/npmrc"))
            .env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()));
        cat.ran().prints("fund=false\n");
    });
}

#[test]
fn credentials_under_unknown_names_stay_out_of_the_users_settings() {
    let site = Fixture::new();
    let properties = "<sonar.login>FAKESECRET2</sonar.login><db.url>jdbc:sqlserver://h;password=FAKESECRET3</db.url><java.version>17</java.version>";
    for (path, text) in [
        (
            ".gradle/gradle.properties",
            "org.gradle.jvmargs=-Xmx2g -Dhttp.proxyPassword=FAKESECRET1\n",
        ),
        (
            ".m2/settings.xml",
            &format!(
                "<settings><profiles><profile><properties>{properties}</properties></profile></profiles></settings>"
            ),
        ),
        (".npmrc", "registry=https://npm.test/FAKESECRET4/acme/\n"),
    ] {
        site.file(site.home.join(path), text);
    }
    let script = "cat ~/.gradle/gradle.properties ~/.m2/settings.xml ~/.npmrc; echo $PIP_INDEX_URL";
    let mut command = site.pinfold(&["exec", "--", "sh", "-ec", script]);
    let ran = command.env("PIP_INDEX_URL", "https://pip.test/FAKESECRET5/simple").ran().succeeded();
    ran.says("-Xmx2g")
        .says(">17<")
        .says("npm.test/pinfold0000/acme/")
        .says("/simple")
        .never_says("FAKESECRET");
}
