//! The `protect` guarantee.

use crate::harness::{Fixture, Run, each_user, eventually};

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
    each_user(|site| {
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
    each_user(|site| {
        site.file(".env", "hunter2")
            .file("keys/id", "hunter2")
            .file("a/token", "hunter2")
            .file("a/open", "seen");
        let script = "cat a/open; for p in .env keys/id a/token; do chmod 777 $p keys; cat $p && echo empty; done\n\
                      ls keys; ln .env link; mv .env x; mv a b; rm -rf keys";
        with_script(site, script).run(&["run", "t"]).task_failed().prints("seen");
        assert!(
            site.has(".env") && site.has("keys/id") && site.has("a/token") && !site.has("link")
        );
    });
}

#[test]
fn the_most_specific_path_wins() {
    each_user(|site| {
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
    each_user(|site| {
        with_script(site, "ls -A").run(&["run", "t"]).succeeded().prints("pinfold.yaml\nscript\n");
        site.unconfined("ls -A").prints("pinfold.yaml\nscript\n");
    });
}

#[test]
fn a_planted_protected_path_is_set_aside_whole() {
    each_user(|site| {
        let script = "mkdir -p .vscode deep/down; echo one >.vscode/tasks.json; echo two >deep/down/lock; touch deep/plain";
        let receipt = with_script(site, script).run(&["run", "t", "--json"]).json();
        let reverted = receipt["steps"][0]["reverted"].as_array().unwrap();
        assert!(
            reverted.iter().any(|entry| entry["set_aside_as"] == "deep/down/lock.set-aside"),
            "{receipt}"
        );
        assert_eq!(site.read("deep/down/lock.set-aside"), "two\n");
        assert!(site.has("deep/plain") && site.has(".vscode.set-aside"));
        assert!(!site.has(".vscode") && !site.has("deep/down/lock"));

        site.file("script", "echo three >deep/down/lock")
            .run(&["run", "t"])
            .says("deep/down/lock.set-aside-");
        assert_eq!(site.read("deep/down/lock.set-aside"), "two\n");
        assert!(!site.has("deep/down/lock"));
    });
}

#[test]
fn neither_a_link_nor_a_mode_keeps_a_planted_path_in_place() {
    each_user(|site| {
        let script = "mkdir -p real/workflows deep/down; touch real/workflows/ci.yml deep/down/lock\n\
                      ln -s real .github; chmod 0 deep/down deep .";
        with_script(site, script).run(&["run", "t"]).succeeded();
        site.command("chmod")
            .current_dir("/")
            .args(["-R", "u+rwx"])
            .arg(&site.workspace)
            .ran()
            .succeeded();
        assert!(!site.has(".github") && site.has(".github.set-aside/workflows/ci.yml"));
        assert!(!site.has("deep/down/lock") && site.has("deep/down/lock.set-aside"));
    });
}

#[test]
fn closing_a_dir_does_not_unhide_what_is_in_it() {
    each_user(|site| {
        site.file("a/token", "hunter2").file("a/open", "seen");
        with_script(site, "chmod 700 a; cat a/open a/token; chmod 0 a")
            .run(&["run", "t"])
            .prints("seen");
        site.run(&["run", "t"]).never_says("hunter2");
        site.unconfined("chmod 700 a").succeeded();
    });
}

#[test]
fn moving_the_dirs_above_the_workspace_does_not_blind_the_watch() {
    each_user(|site| {
        let project = site.home.join("code/project");
        site.dir(&project);
        let mut command =
            site.pinfold(&["exec", "--", "sh", "-c", "mv ~/code ~/other && mkdir .vscode"]);
        command.current_dir(&project).ran().succeeded();
        assert!(!site.has(project.join(".vscode")) && site.has(project.join(".vscode.set-aside")));
    });
}

#[test]
fn a_planted_path_is_set_aside_while_the_task_still_runs() {
    each_user(|site| {
        site.confined(
            "mkdir .vscode; timeout 60 sh -c 'while test -e .vscode; do sleep 0.01; done'",
        )
        .succeeded();
        assert!(site.has(".vscode.set-aside"));
    });
}

#[test]
fn a_protected_link_and_its_target_are_both_kept() {
    each_user(|site| {
        site.file("settings/editor/tasks.json", "kept").link(".vscode", "settings/editor");
        let script = "echo x >settings/editor/tasks.json; rm .vscode; mv settings other; touch settings/plain";
        site.confined(script).succeeded();
        assert_eq!(site.read(".vscode/tasks.json"), "kept");
        assert!(site.has("settings/plain"));
    });
}

#[test]
fn a_protected_file_with_a_second_hard_link_refuses_the_run() {
    each_user(|site| {
        with_script(site, "echo x >>twin").unconfined("ln pinfold.yaml twin").succeeded();
        site.run(&["run", "t"]).exits(125).says("pinfold.yaml").says("hard link");
        assert_eq!(site.read("pinfold.yaml"), CONTRACT);
        site.unconfined("rm twin").succeeded();
        site.run(&["run", "t"]).succeeded();
    });
}

#[test]
fn saving_from_outside_does_not_lift_a_restriction() {
    each_user(|site| {
        site.file(".env", "old").file("deep/down/lock", "old");
        let script = "touch started; until test -e saved; do sleep 0.01; done\n\
                      timeout 60 sh -c 'while test -f .env -o -f a/token -o -w deep/down/lock; do sleep 0.01; done'\n\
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
fn a_planted_env_link_does_not_turn_a_protection_into_mere_hiding() {
    each_user(|site| {
        site.confined("ln -s .envrc .env.a; ln -s .github .env.b; ln -s plain .env.c").succeeded();
        site.confined("echo x >.envrc; echo x >plain; mkdir -p new/workflows; mv new .github")
            .succeeded();
        assert!(site.has("plain") && !site.has(".envrc") && !site.has(".github"));
        assert!(site.has(".envrc.set-aside") && site.has(".github.set-aside/workflows"));
    });
}

#[test]
fn a_hidden_path_that_is_set_aside_stays_hidden() {
    each_user(|site| {
        let script = "echo hunter2 >.env; echo seen >.envrc\n\
                      timeout 60 sh -c 'while test -e .env -o -f .env.set-aside -o -e .envrc; do sleep 0.01; done'\n\
                      cat .env.set-aside .envrc.set-aside";
        site.contract("tasks:\n  t: {run: sh script, sandbox: {protect: [.env]}}\n");
        site.file("script", script).run(&["run", "t"]).task_failed().prints("seen\n");
        assert!(!site.has(".env") && site.has(".env.set-aside"));
    });
}

#[test]
fn a_task_cannot_starve_the_watch_of_descriptors() {
    each_user(|site| {
        let script = "test $PPID = 1 || exit 1; sleep 60 & prlimit --pid $! --nofile=0:0 && echo own\n\
                      prlimit --pid $PPID --nofile=0:0; mkdir .vscode";
        site.confined(script).succeeded().prints("own\n");
        assert!(!site.has(".vscode") && site.has(".vscode.set-aside"));
    });
}

#[test]
fn a_protected_file_that_is_removed_and_made_anew_from_outside_is_kept() {
    each_user(|site| {
        site.file(".envrc", "old").file(".mcp.json", "old");
        let script = "touch started; until test -e saved; do sleep 0.01; done\n\
                      timeout 60 sh -c 'while test -w .envrc; do sleep 0.01; done'\n\
                      sleep 2; echo x >.envrc; echo x >.mcp.json";
        std::thread::scope(|scope| {
            let task = scope.spawn(|| site.confined(script));
            eventually("the task starts", || site.has("started"));
            std::fs::remove_file(site.path(".mcp.json")).unwrap();
            std::fs::remove_file(site.path(".envrc")).unwrap();
            site.file(".envrc", "new").file("saved", "");
            task.join().unwrap().succeeded();
        });
        assert_eq!(site.read(".envrc"), "new");
        assert!(!site.has(".mcp.json") && site.has(".mcp.json.set-aside"));
    });
}

#[test]
fn hiding_a_protected_path_does_not_let_a_task_make_it() {
    each_user(|site| {
        site.contract("tasks:\n  t: {run: sh script, sandbox: {hide: [.envrc, .github, plain]}}\n");
        site.file("script", "touch .envrc plain; mkdir -p new/workflows; mv new .github");
        site.run(&["run", "t"]).succeeded();
        assert!(site.has("plain") && !site.has(".envrc") && !site.has(".github"));
    });
}

#[test]
fn consent_to_a_variable_does_not_let_a_contract_lift_a_protection() {
    each_user(|site| {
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
