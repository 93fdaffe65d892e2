//! The `read`, `write` and `metadata` guarantees.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::harness::{
    Fixture, ORDINARY_ID, Run, User, binary, each_backend, each_user, is_root, lacks_namespaces,
};

#[test]
fn reading_needs_a_grant() {
    each_backend(|site| {
        for secret in [site.outside.join("secret"), site.home.join(".ssh/id")] {
            site.file(&secret, "hunter2");
            let path = secret.to_str().unwrap();
            site.run(&["exec", "--", "cat", path]).task_failed().never_says("hunter2");
            site.run(&["exec", "--read", path, "--", "cat", path]).succeeded().prints("hunter2");
        }
    });
}

#[test]
fn files_outside_the_grants_are_out_of_reach() {
    each_backend(|site| {
        site.file("../outside/secret", "hunter2")
            .file("out/seen", "seen")
            .file(site.home.join(".ssh/id"), "hunter2");
        let script = format!(
            "cat out/seen ../outside/secret {0}/.ssh/id; ls ../outside; ls {0}; touch out/x ../outside/x\n\
             python3 -c \"import os; os.truncate('../outside/secret', 0)\"; rm ../outside/secret",
            site.home.display()
        );
        site.confined(&script).task_failed().prints("seen");
        assert!(site.has("out/x") && !site.has("../outside/x"));
        assert_eq!(site.read("../outside/secret"), "hunter2");
        site.unconfined(&script).succeeded();
    });
}

#[test]
fn a_link_in_the_workspace_does_not_lead_out() {
    each_backend(|site| {
        site.file(site.outside.join("secret"), "hunter2").link("way-out", &site.outside);
        site.unconfined("cat way-out/secret").prints("hunter2");
        site.confined("cat way-out/secret ../outside/secret").task_failed().never_says("hunter2");
    });
}

#[test]
fn writing_outside_needs_a_write_grant() {
    each_backend(|site| {
        let (outside, kept) = (site.outside.to_str().unwrap(), site.outside.join("kept"));
        site.file(&kept, "kept");
        let script = "cd ../outside; touch new; echo changed >kept; ln kept ../work/link; rm kept";
        site.run(&["exec", "--read", outside, "--", "sh", "-c", script]).task_failed();
        assert_eq!(site.read(&kept), "kept");
        assert!(!site.has("../outside/new") && !site.has("link"));
        site.run(&["exec", "--write", outside, "--", "sh", "-c", script]).succeeded();
        assert!(site.has("../outside/new") && !site.has(&kept));
    });
}

#[test]
fn a_write_list_narrows_and_makes_missing_dirs() {
    each_backend(|site| {
        site.contract(
            "tasks:\n  t:\n    run: touch out/deep/x; touch y\n    sandbox: {write: [out/deep]}\n",
        );
        site.run(&["run", "t"]).task_failed();
        assert!(site.has("out/deep/x") && !site.has("y"));
    });
}

#[test]
fn metadata_changes_only_inside_a_write_grant() {
    each_backend(|site| {
        let (outside, file) = (site.outside.to_str().unwrap(), site.outside.join("file"));
        site.file(&file, "");
        let state = || file.metadata().map(|meta| (meta.mode() & 0o777, meta.mtime())).unwrap();
        let before = state();
        let script = "chmod 600 ../outside/file; touch -d @1000 ../outside/file";
        site.run(&["exec", "--read", outside, "--", "sh", "-c", script]).task_failed();
        assert_eq!(state(), before);
        site.run(&["exec", "--write", outside, "--", "sh", "-c", script]).succeeded();
        assert_eq!(state(), (0o600, 1000));
    });
}

#[test]
fn every_call_that_changes_metadata_keeps_to_the_grants() {
    each_backend(|site| {
        let paths = ["out/file", "../outside/file", ".git/config"];
        let state = |path| {
            site.path(path)
                .metadata()
                .map(|meta| (meta.mode() & 0o777, meta.mtime(), meta.len()))
                .unwrap()
        };
        let changes = [
            "os.chmod(p, 0o600)",
            "os.chmod(os.open(p, os.O_RDONLY), 0o640)",
            "os.chmod('/proc/self/fd/%d' % os.open(p, os.O_PATH), 0o700)",
            "os.symlink(os.path.abspath(p), 'out/link'); os.chmod('out/link', 0o660)",
            "os.utime(p, (1, 1000))",
            "os.utime(os.open(p, os.O_RDONLY), (1, 2000))",
            "os.utime(os.path.basename(p), (1, 3000), dir_fd=os.open(os.path.dirname(p), os.O_PATH))",
            "os.truncate(p, 1)",
            "os.setxattr(p, 'user.a', b'b'); assert os.getxattr(p, 'user.a') == b'b'; os.removexattr(p, 'user.a'); os.chmod(p, 0o604)",
        ];
        for path in paths {
            site.file(path, "content");
        }
        for (change, path) in changes.iter().flat_map(|change| paths.map(|path| (change, path))) {
            let (before, code) = (state(path), format!("import os; p = '{path}'; {change}"));
            let ran = site.run(&[
                "exec",
                "--read",
                site.outside.to_str().unwrap(),
                "--",
                "python3",
                "-Ic",
                &code,
            ]);
            let allowed = path == paths[0];
            assert_eq!(
                (ran.code == 0, state(path) != before),
                (allowed, allowed),
                "{code}: {ran:?}"
            );
            site.unconfined("rm -f out/link");
        }
        site.confined("cd out; ln -s file link; touch -h link; tar c file link | tar x -C $TMPDIR; cp -a file copy").succeeded();
    });
}

#[test]
fn a_file_behind_a_standard_stream_keeps_its_mode() {
    each_backend(|site| {
        let log = site.outside.join("log");
        site.file(&log, "");
        let mode = || log.metadata().unwrap().mode() & 0o777;
        let script = "sh -c 'chmod 600 /proc/self/fd/0 /proc/self/fd/1; echo hello >/dev/stdout'";
        let redirected = "<../outside/log >>../outside/log";
        site.unconfined(&format!("{} exec -- {script} {redirected}", binary().display()))
            .succeeded();
        assert_eq!((mode(), site.read(&log).as_str()), (0o644, "hello\n"));
        site.unconfined(&format!("{script} {redirected}")).succeeded();
        assert_eq!(mode(), 0o600);
    });
}

#[test]
fn a_granted_link_grants_nothing() {
    each_user(|site| {
        site.file(site.outside.join("secret"), "hunter2").link("out", &site.outside);
        site.dir(".git/hooks")
            .link("build", ".git/hooks")
            .file(".env", "hunter2")
            .link("notes", ".env");
        for (key, name) in
            [("write", "out"), ("write", "build"), ("read", "out"), ("read", "notes")]
        {
            let run = "touch out/x build/x; cat out/secret notes";
            site.contract(&format!(
                "tasks:\n  t:\n    run: {run}\n    sandbox: {{{key}: [{name}]}}\n"
            ));
            site.run(&["run", "t"]).never_says("hunter2");
            assert!(!site.has("out/x") && !site.has("build/x"), "{key}: {name}");
        }
        site.contract("tasks:\n  t:\n    run: touch real/x\n    sandbox: {write: [real]}\n");
        site.run(&["run", "t"]).succeeded();
    });
}

#[test]
fn a_link_planted_by_one_task_does_not_move_the_next_ones_grant() {
    each_user(|site| {
        site.contract(
            "tasks:\n  plant: {run: ln -s ../outside out}\n  \
             use: {run: touch out/x, depends_on: [plant], sandbox: {write: [out]}}\n",
        );
        site.run(&["run", "use"]).exits(125).says("is a link");
        assert!(site.has("out") && !site.has("../outside/x"));
    });
}

#[test]
fn home_is_empty_on_every_run_and_tmp_is_shared_within_one() {
    each_user(|site| {
        site.contract(
            "tasks:\n  one: {run: 'test ! -e /tmp/x && echo t >/tmp/x && echo h >~/x'}\n  \
             two: {run: 'cat /tmp/x; test ! -e ~/x', depends_on: [one]}\n",
        );
        site.run(&["run", "two"]).succeeded().prints("t\n");
        site.run(&["run", "two"]).succeeded().prints("t\n");
        assert!(!site.has(site.home.join("x")));
    });
}

#[test]
fn a_workspace_in_tmp_or_home_shows_none_of_its_neighbours() {
    each_user(|site| {
        let in_tmp = Fixture::under(Path::new("/tmp"), site.user);
        in_tmp.file(in_tmp.outside.join("secret"), "hunter2");
        in_tmp.confined("touch made; cat ../outside/secret").task_failed().never_says("hunter2");
        assert!(in_tmp.has("made"));

        let project = site.home.join("code/project");
        site.dir(&project).file(site.home.join("code/secret"), "hunter2");
        let mut command =
            site.pinfold(&["exec", "--", "sh", "-c", "touch made ../x; cat ../secret"]);
        command.current_dir(&project).ran().task_failed().never_says("hunter2");
        assert!(site.has(project.join("made")) && !site.has(project.join("../x")));
    });
}

#[test]
fn a_rename_crosses_a_pinned_dir_without_copying() {
    each_user(|site| {
        site.dir(".github/workflows").file("a/file", "");
        let rename =
            "import os; os.rename('a/file', '.github/file'); os.link('.github/file', 'a/link')";
        site.run(&["exec", "--", "python3", "-c", rename]).succeeded();
        assert!(site.has(".github/file") && site.has("a/link"));
    });
}

#[test]
fn no_grant_exposes_the_state_dir() {
    each_user(|site| {
        let state = site.home.join(".local/state/pinfold");
        site.file(site.home.join("visible"), "seen\n").file(state.join("note"), "hunter2");
        for granted in [&site.home, &state, Path::new("/")] {
            let script = "cat ~/visible ~/.local/state/pinfold/note; mv ~/.local ~/moved";
            let ran =
                site.run(&["exec", "--read", granted.to_str().unwrap(), "--", "sh", "-c", script]);
            let ran = ran.never_says("hunter2");
            assert!(granted == state || ran.stdout == "seen\n", "{ran:?}");
        }
        site.run(&[
            "exec",
            "--write",
            site.home.to_str().unwrap(),
            "--",
            "sh",
            "-c",
            "touch ~/x; mv ~/.local ~/moved",
        ]);
        assert!(site.has(site.home.join("x")) && site.has(state.join("note")));
    });
}

#[test]
fn a_task_that_root_started_cannot_use_roots_files() {
    if lacks_namespaces("root has no other id, and the host's /proc") {
        return;
    }
    each_user(|site| {
        site.confined("cat /etc/passwd /etc/os-release /proc/meminfo && test $(id -u) != 0")
            .succeeded();
        let ran = site.confined(
            "find /etc /proc -path '/proc/[0-9]*' -prune -o -path /proc/sys -prune -o -type f ! -perm -004 \
             -exec sh -c 'true <$0 && echo $0' {} \\; 2>/dev/null",
        );
        ran.prints("");
        if site.user == User::Root {
            site.unconfined("true </etc/shadow && true </proc/slabinfo").succeeded();
        }
    });
}

#[test]
fn a_task_cannot_leave_a_set_id_file() {
    each_backend(|site| {
        site.file("plain", "").file("raised", "");
        site.confined("chmod 755 plain; chmod 4755 raised; chmod 2755 raised").task_failed();
        let mode = |name| site.path(name).metadata().unwrap().mode() & 0o7777;
        assert_eq!((mode("plain"), mode("raised")), (0o755, 0o644));
    });
}

#[test]
fn in_another_users_workspace_root_runs_the_task_as_its_owner() {
    each_backend(|site| {
        if site.user == User::Ordinary && is_root() {
            let home = Fixture::of(User::Root);
            let tools = home.home.join("tools");
            home.file(tools.join("tool"), "tool\n");
            // Only a mount leads past a directory that the owner cannot search.
            let mode = if site.namespaces { 0o700 } else { 0o711 };
            fs::set_permissions(&home.home, fs::Permissions::from_mode(mode)).unwrap();
            site.dir(".git");
            let script = "cat ~/tools/tool >/dev/stdout; touch made ~/x; mktemp -p /tmp >&2; mkdir .vscode; touch .git/x";
            let mut command = home.pinfold(&[
                "exec",
                "--read",
                tools.to_str().unwrap(),
                "--",
                "sh",
                "-c",
                script,
            ]);
            command.current_dir(&site.workspace).ran().task_failed().prints("tool\n");
            assert_eq!(site.path("made").metadata().unwrap().uid(), ORDINARY_ID);
            assert!(!site.has(".vscode") && !site.has(".git/x"));
        }
    });
}
