//! What a task makes in `/tmp`, in `/dev/shm` and beside a hidden file is its own to read and run.

use std::path::Path;

use crate::filter::without_namespaces;
use crate::harness::{Fixture, each_backend, each_user, eventually};

/// A name in a shared directory that only this fixture uses.
fn unique(site: &Fixture, dir: &str) -> String {
    let own = site.workspace.parent().unwrap().file_name().unwrap();
    format!("{dir}/made{}", own.display())
}

#[test]
fn new_programs_run_beside_a_hidden_file_and_nothing_else_is_made() {
    each_backend(|site| {
        site.file(".env", "hunter2").file("Cargo.toml", "");
        let script = "set -e; umask 027; cp /bin/echo top; ./top one; mkdir -p out/bin; cp /bin/echo out/bin\n\
            out/bin/echo two; printf '#!/bin/sh\\necho three\\n' >x.sh; chmod +x x.sh; ./x.sh; cat .env || true\n\
            for i in $(seq 60); do mkdir d; cp top d; cp top t; ./t; d/top; rm -r d t; done >/dev/null";
        site.confined(script).succeeded().prints("one\ntwo\nthree\n");
        site.unconfined("LC_ALL=C ls -A; stat -c %a out top")
            .prints(".env\nCargo.toml\nout\ntop\nx.sh\n750\n750\n");
    });
}

#[test]
fn tmp_and_shm_work_by_name_and_are_left_clean() {
    each_backend(|site| {
        for name in ["/tmp", "/dev/shm"].map(|dir| unique(site, dir)) {
            let script = format!(
                "set -e; for i in $(seq 40); do echo x >{name}; cat {name}; rm {name}; mkdir {name}; rmdir {name}; done >/dev/null\n\
                 mkdir -p {name}/sub; echo one >{name}/sub/x; cat {name}/sub/x; echo two >{name}.new; mv {name}.new {name}.old; cat {name}.old"
            );
            site.confined(&script).succeeded().prints("one\ntwo\n");
            assert!(!site.has(&name) && !site.has(format!("{name}.old")));
        }
        let pool = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))";
        site.run(&["exec", "--", "python3", "-c", pool]).succeeded().prints("[1, 2]\n");
    });
}

#[test]
fn what_others_have_in_tmp_cannot_be_read_or_changed() {
    each_backend(|site| {
        let name = unique(site, "/tmp");
        std::fs::write(&name, "hunter2").unwrap();
        site.own(Path::new(&name));
        let script = format!(
            "cat {name}; ln {name} {name}.link; cat {name}.link; mv {name} {name}.moved; cat {name}.moved\n\
             echo x >{name}.own; cat {name}.own; mv -f {name}.own {name}; echo x >{name}; chmod 0 {name}; rm -f {name}"
        );
        site.confined(&script).prints("x\n");
        let left = site.unconfined(&format!("cat {name}*; rm {name}"));
        left.succeeded().prints("hunter2");
    });
}

#[test]
fn a_runs_tasks_share_their_names_in_tmp() {
    each_backend(|site| {
        let name = unique(site, "/tmp");
        site.contract(&format!(
            "tasks:\n  one: {{run: 'echo t >{name}'}}\n  two: {{run: 'cat {name}', depends_on: [one]}}\n"
        ));
        site.run(&["run", "two"]).succeeded().prints("t\n");
        site.confined(&format!("cat {name}")).task_failed();
    });
}

#[test]
fn a_task_that_hides_shm_cannot_read_what_another_makes_there_meanwhile() {
    without_namespaces(|| {
        each_user(|site| {
            let name = unique(site, "/dev/shm");
            let after = |file: &str| format!("until test -e {file}; do sleep 0.02; done");
            let (started, made) = (after("started"), after("made"));
            for (hidden, expected) in [("", "t\n"), ("/dev/shm", "")] {
                site.contract(&format!(
                    "tasks:\n  one: {{run: '{started}; echo t >{name}; touch made'}}\n  \
                     two: {{run: 'touch started; {made}; cat {name} >seen || true', sandbox: {{hide: [{hidden}]}}}}\n  \
                     both: {{run: rm started made, depends_on: [one, two]}}\n"
                ));
                site.run(&["run", "both", "-j2"]).succeeded();
                assert_eq!(site.read("seen"), expected);
            }
        })
    });
}

#[test]
fn names_that_a_killed_run_left_are_cleared_by_a_later_one() {
    without_namespaces(|| {
        each_user(|site| {
            let name = unique(site, "/tmp");
            let script = format!("mkdir {name}; touch {name}/x started; sleep 600");
            let mut run = site.pinfold(&["exec", "--", "sh", "-c", &script]).spawn().unwrap();
            eventually("the task starts", || site.has("started"));
            assert!(site.has(&name));
            run.kill().and_then(|()| run.wait()).unwrap();
            eventually("it is cleared", || site.confined("true").code == 0 && !site.has(&name));
        })
    });
}

#[test]
fn a_deleted_file_in_tmp_can_be_reopened_only_by_the_task_that_made_it() {
    without_namespaces(|| {
        each_user(|site| {
            let (name, own) = (unique(site, "/tmp"), unique(site, "/dev/shm"));
            let mut held = std::fs::File::create_new(&name).unwrap();
            site.own(Path::new(&name));
            let code = format!(
                "import os, time\n\
                 ours = os.open('{own}', os.O_CREAT | os.O_RDWR); os.unlink('{own}')\n\
                 theirs = os.open('{name}', os.O_PATH); open('started', 'w')\n\
                 while os.path.exists('{name}'): time.sleep(0.01)\n\
                 for fd in ours, theirs: print(os.write(os.open(f'/proc/self/fd/{{fd}}', os.O_RDWR), b'x'))"
            );
            std::thread::scope(|scope| {
                let task = scope.spawn(|| site.run(&["exec", "--", "python3", "-c", &code]));
                eventually("the task starts", || site.has("started"));
                std::fs::remove_file(&name).unwrap();
                task.join().unwrap().task_failed().prints("1\n");
            });
            assert_eq!(std::io::read_to_string(&mut held).unwrap(), "");
        })
    });
}

#[test]
fn an_output_that_is_moved_to_tmp_can_be_put_back() {
    each_backend(|site| {
        site.file("dist/report", "only copy");
        let moved = site.run(&["exec", "--json", "--", "mv", "dist/report", &unique(site, "/tmp")]);
        let receipt = moved.succeeded().json();
        assert!(!site.has("dist/report"));
        site.run(&["undo", receipt["id"].as_str().unwrap(), "dist/report"]).succeeded();
        assert_eq!(site.read("dist/report"), "only copy");
    });
}
