//! The `protect` guarantee.

use crate::harness::{Fixture, Run, each_backend, eventually};

const PROTECTED: [&str; 7] = [
    "pinfold.yaml",
    ".git/config",
    ".git/hooks/pre-commit",
    ".github/workflows/ci.yml",
    ".vscode/tasks.json",
    ".claude/settings.json",
    "deep/down/lock",
];
const CONTRACT: &str = "sandbox: {protect: [deep/down/lock], hide: [keys, a/token]}\n\
                        tasks:\n  t: {run: 'sh script'}\n";

fn with_script<'a>(site: &'a Fixture, script: &str) -> &'a Fixture {
    site.contract(CONTRACT).file("script", script)
}

#[test]
fn a_protected_file_cannot_be_changed_replaced_or_moved() {
    each_backend(|site| {
        for path in PROTECTED.into_iter().chain(["deep/plain"]) {
            site.file(path, CONTRACT);
        }
        let script = format!(
            "for p in deep/plain {}; do\n\
             echo x >>$p; chmod 777 $p; echo x >new; mv new $p; ln $p link && echo x >>link; rm -f link\n\
             mv $p $p.moved; rm -f $p; done; mv deep/down deep/up; mv deep shallow; mv .github hub; mv .git git",
            PROTECTED.join(" ")
        );
        with_script(site, &script).run(&["run", "t"]).task_failed();
        assert!(!site.has("deep/plain") && site.has("deep/plain.moved"));
        for path in PROTECTED {
            assert_eq!(site.read(path), CONTRACT, "{path}");
        }
    });
}

#[test]
fn a_hidden_path_fails_to_open_and_stays_where_it_is() {
    each_backend(|site| {
        let hidden = [".env", "keys/id", "a/token"];
        for path in hidden {
            site.file(path, "hunter2");
        }
        site.file("a/open", "seen");
        let script = "cat a/open; for p in .env keys/id a/token; do chmod 777 $p keys; cat $p; ln $p link; cat link; done\n\
                      mv .env x; cat x; mv a b; cat b/token; rm -r keys; cat keys/id";
        with_script(site, script).run(&["run", "t"]).task_failed().prints("seen");
        assert!(hidden.iter().all(|path| site.read(path) == "hunter2") && !site.has("link"));
    });
}

#[test]
fn the_most_specific_path_wins() {
    each_backend(|site| {
        site.file("keys/secret", "hunter2").file("keys/public/key", "seen").dir("gen/out");
        site.contract(
            "tasks:\n  t:\n    run: cat keys/public/key keys/secret; touch gen/out/x gen/y\n    \
             sandbox: {hide: [keys], read: [keys/public], protect: [gen], write: [., gen/out]}\n",
        );
        site.run(&["run", "t"]).task_failed().prints("seen");
        assert!(site.has("gen/out/x") && !site.has("gen/y"));
    });
}

#[test]
fn an_absent_protected_path_leaves_no_placeholder() {
    each_backend(|site| {
        with_script(site, "ls -A").run(&["run", "t"]).succeeded().prints("pinfold.yaml\nscript\n");
        site.unconfined("ls -A").prints("pinfold.yaml\nscript\n");
    });
}

#[test]
fn an_absent_protected_path_cannot_be_made_and_each_try_is_recorded() {
    each_backend(|site| {
        let script = "mkdir -p .vscode; echo one >.vscode/tasks.json; mkdir -p deep/down; echo two >deep/down/lock\n\
                      mkdir -p sub; echo three >sub/.envrc; touch deep/plain";
        let receipt = with_script(site, script).run(&["run", "t", "--json"]).succeeded().json();
        let denials = receipt["steps"][0]["denials"].to_string();
        assert!(denials.contains("deep/down/lock") && denials.contains("sub/.envrc"), "{receipt}");
        site.unconfined("find deep sub .vscode -type f 2>/dev/null; true").prints("deep/plain\n");
    });
}

#[test]
fn neither_a_link_nor_a_rename_plants_a_protected_path() {
    each_backend(|site| {
        let script = "mkdir -p real/workflows other/down; touch real/workflows/ci.yml other/down/lock\n\
                      ln -s real .github; mv real .github; mv other deep; ln -s other deep; ln -s real plain";
        with_script(site, script).run(&["run", "t"]).succeeded();
        assert!(site.has("plain/workflows/ci.yml"));
        assert!(!site.has(".github/workflows/ci.yml") && !site.has("deep/down/lock"));
    });
}

#[test]
fn setuptools_packs_a_project_with_protected_files() {
    each_backend(|site| {
        let files = [".pre-commit-config.yaml", ".vscode/tasks.json", ".envrc", "a/.env.test"];
        for path in files {
            site.file(path, format!("{path}\n"));
        }
        site.file("setup.py", "import setuptools; setuptools.setup(name='app', version='1.0')")
            .file("MANIFEST.in", format!("include {}", files.join(" ")))
            .unconfined("git init -q && git add .")
            .succeeded();
        site.confined("/usr/bin/python3 setup.py -q sdist").succeeded();
        for path in files {
            let packed = site.unconfined(&format!("tar xOf dist/app-1.0.tar.gz app-1.0/{path}"));
            packed.succeeded().prints(&format!("{path}\n"));
        }
        let edit = "mkdir app-1.0 && cp -r a app-1.0 && sed -i s/a/b/ app-1.0/a/.env.test \
                    && cat app-1.0/a/.env.test && rm -r app-1.0";
        site.confined(edit).succeeded().prints("b/.env.test\n");
        assert!(!site.has("app-1.0"));
    });
}

#[test]
fn a_release_tree_is_open_only_to_the_task_that_made_it_and_only_under_that_name() {
    each_backend(|site| {
        site.file("old-1.0/.mcp.json", "mine").file("tracked/.envrc", "");
        site.unconfined("git init -q && git add tracked").succeeded();
        let script = "mkdir new-1.0 plain; for d in new-1.0 old-1.0 plain; do echo x >$d/.mcp.json; done\n\
                      echo x >new-1.0/.env; echo x >new-1.0/.envrc; mv new-1.0 moved\n\
                      mv new-1.0/.mcp.json plain; ln new-1.0/.mcp.json plain; rmdir plain; mv -T old-1.0 new-1.0";
        site.confined(script).task_failed();
        site.confined("echo y >new-1.0/.mcp.json").task_failed();
        assert_eq!(
            [site.read("new-1.0/.mcp.json"), site.read("old-1.0/.mcp.json")],
            ["x\n", "mine"]
        );
        for path in ["plain", "moved", "new-1.0/.env", "new-1.0/.envrc"] {
            assert!(!site.has(path), "{path}");
        }
    });
}

#[test]
fn no_directory_of_the_users_becomes_a_release_tree() {
    each_backend(|site| {
        site.file("api-2.0/file", "").file("own-2.0/file", "").dir(".claude/worktrees");
        site.file("sub/api-2.0/file", "");
        site.unconfined("git init -q && git add api-2.0 && cd sub && git init -q && git add .")
            .succeeded();
        let script = "mv api-2.0 old; mv sub/api-2.0 older; mkdir api-2.0 sub/api-2.0 .claude/worktrees/fix-1.2 $(seq -f new-1.%g 100)\n\
                      mv own-2.0 t; mkdir own-2.0; echo x >own-2.0/.mcp.json; rm own-2.0/.mcp.json; mv -T t own-2.0\n\
                      for d in api-2.0 sub/api-2.0 own-2.0 .claude/worktrees/* new-*; do echo x >$d/.mcp.json; done; rm new-1.1/.mcp.json";
        site.confined(script).succeeded();
        let planted =
            site.unconfined("find . -name .mcp.json | sed 's/[0-9]//g' | uniq -c | xargs");
        planted.prints("99 ./new-./.mcp.json\n");
    });
}

#[test]
fn what_the_user_puts_in_the_place_of_a_release_tree_or_its_copy_is_guarded() {
    each_backend(|site| {
        site.file(".env.test", "tracked").unconfined("git init -q && git add .").succeeded();
        let script = "exec 2>/dev/null; mkdir a-1.0 b-1.0; echo x >a-1.0/.mcp.json && cp .env.test b-1.0 && touch made\n\
                      until test -e replaced; do sleep 0.05; done\n\
                      echo x >a-1.0/.mcp.json; mv b-1.0/.env.test moved; ln b-1.0/.env.test linked; exit 0";
        let mut task =
            site.pinfold(&["exec", "--quiet", "--", "sh", "-c", script]).spawn().unwrap();
        crate::harness::eventually("the task makes its trees", || site.has("made"));
        let replace = "mv a-1.0 gone && mkdir a-1.0 && echo mine >a-1.0/.mcp.json \
                       && echo secret >new && mv new b-1.0/.env.test && touch replaced";
        site.unconfined(replace).succeeded();
        assert!(task.wait().unwrap().success());
        let kept = [site.read("a-1.0/.mcp.json"), site.read("b-1.0/.env.test")];
        assert_eq!(kept, ["mine\n", "secret\n"]);
        assert!(!site.has("linked"));
    });
}

#[test]
fn closing_a_dir_does_not_unhide_what_is_in_it() {
    each_backend(|site| {
        site.file("a/token", "hunter2").file("a/open", "seen");
        with_script(site, "chmod 700 a; cat a/open a/token; chmod 0 a")
            .run(&["run", "t"])
            .prints("seen");
        site.run(&["run", "t"]).never_says("hunter2");
        site.unconfined("chmod 700 a").succeeded();
    });
}

#[test]
fn the_dirs_above_the_workspace_cannot_be_moved_to_lift_a_protection() {
    each_backend(|site| {
        let project = site.home.join("code/project");
        site.dir(&project);
        let script = "echo x >plain; mv ~/code ~/other; echo x >.envrc; true";
        site.pinfold(&["exec", "--", "sh", "-c", script]).current_dir(&project).ran().succeeded();
        assert!(site.has(project.join("plain")) && !site.has(project.join(".envrc")));
    });
}

#[test]
fn a_watcher_outside_never_sees_a_protected_name_appear() {
    use rustix::fs::inotify;
    each_backend(|site| {
        let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
        let events = inotify::WatchFlags::CREATE | inotify::WatchFlags::MOVED_TO;
        inotify::add_watch(&watcher, &site.workspace, events).unwrap();
        site.confined("echo x >.envrc; echo x >plain; mv plain .mcp.json; true").succeeded();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let (mut reader, mut names) = (inotify::Reader::new(&watcher, &mut buffer), Vec::new());
        while let Ok(event) = reader.next() {
            names.extend(event.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
        assert_eq!(names, ["plain"]);
    });
}

#[test]
fn a_protected_link_and_its_target_are_both_kept() {
    each_backend(|site| {
        site.file("settings/editor/tasks.json", "kept").link(".vscode", "settings/editor");
        let script = "echo x >settings/editor/tasks.json; rm .vscode; mv settings other; touch settings/plain";
        site.confined(script).succeeded();
        assert_eq!(site.read(".vscode/tasks.json"), "kept");
        assert!(site.has("settings/plain"));
    });
}

#[test]
fn a_write_does_not_reach_a_files_other_hard_links() {
    each_backend(|site| {
        site.file("../outside/store", "kept");
        with_script(site, "echo x >>twin && echo x >>module && chmod 777 module")
            .unconfined("ln pinfold.yaml twin && ln ../outside/store module")
            .succeeded();
        site.run(&["run", "t"]).succeeded();
        assert_eq!(site.read("module"), "keptx\n");
        assert_eq!(site.read("pinfold.yaml"), CONTRACT);
        site.unconfined("cat ../outside/store; stat -c %a ../outside/store").prints("kept644\n");
    });
}

#[test]
fn saving_from_outside_does_not_lift_a_restriction() {
    each_backend(|site| {
        site.file(".env", "old").file("deep/down/lock", "old");
        let script = "touch started; until test -e saved; do sleep 0.01; done\n\
                      cat .env a/token deep/down/lock; echo x >deep/down/lock";
        std::thread::scope(|scope| {
            let task = scope.spawn(|| with_script(site, script).run(&["run", "t"]));
            eventually("the task starts", || site.has("started"));
            let save = "echo hunter2 >x; mv x .env; echo new >x; mv x deep/down/lock; mkdir a; echo hunter2 >a/token";
            site.unconfined(&format!("{save}; touch saved")).succeeded();
            task.join().unwrap().task_failed().prints("new\n");
        });
        assert_eq!(
            (site.read(".env"), site.read("deep/down/lock")),
            ("hunter2\n".into(), "new\n".into())
        );
    });
}

#[test]
fn an_env_link_does_not_turn_a_protection_into_mere_hiding() {
    each_backend(|site| {
        site.link(".env.a", ".envrc").link(".env.b", ".github");
        site.confined("echo x >.envrc; mkdir -p new/workflows; touch new/workflows/x; mv new .github; echo x >plain")
            .succeeded();
        assert!(site.has("plain") && !site.has(".envrc") && !site.has(".github"));
    });
}

#[test]
fn a_secret_that_a_task_makes_never_reaches_the_host() {
    each_backend(|site| {
        let made = site.confined("echo plain >plain; echo own >.env && cat .env; true").succeeded();
        assert_eq!(made.stdout, if site.namespaces { "own\n" } else { "" });
        assert!(site.has("plain") && !site.has(".env"));
    });
}

#[test]
fn a_protected_file_that_is_removed_or_made_anew_from_outside_stays_so() {
    each_backend(|site| {
        site.file(".envrc", "old").file(".mcp.json", "old");
        let script = "touch started; until test -e saved; do sleep 0.01; done\n\
                      echo x >.envrc; echo x >.mcp.json; true";
        std::thread::scope(|scope| {
            let task = scope.spawn(|| site.confined(script));
            eventually("the task starts", || site.has("started"));
            std::fs::remove_file(site.path(".mcp.json")).unwrap();
            std::fs::remove_file(site.path(".envrc")).unwrap();
            site.file(".envrc", "new").file("saved", "");
            task.join().unwrap().succeeded();
        });
        assert!(site.read(".envrc") == "new" && !site.has(".mcp.json"));
    });
}

#[test]
fn hiding_a_protected_path_does_not_let_a_task_make_it() {
    each_backend(|site| {
        site.contract("tasks:\n  t: {run: sh script, sandbox: {hide: [.envrc, .github]}}\n");
        site.file("script", "touch .envrc; mkdir -p new/workflows; mv new .github; touch plain");
        site.run(&["run", "t"]).succeeded();
        assert!(site.has("plain") && !site.has(".envrc") && !site.has(".github"));
    });
}

#[test]
fn consent_to_a_variable_does_not_let_a_contract_lift_a_protection() {
    each_backend(|site| {
        site.dir("settings").link(".vscode", "settings");
        site.policy(&format!("allow:\n  - {{workspace: {:?}, env: [TOKEN]}}\n", site.workspace));
        site.contract(
            "tasks:\n  t: {run: touch plain settings/x, sandbox: {write: [., settings], env: [TOKEN]}}\n",
        );
        site.run(&["run", "t"]).task_failed();
        assert!(site.has("plain") && !site.has("settings/x"));
        site.run(&["exec", "--write", "settings", "--", "touch", "settings/x"]).succeeded();
    });
}
