//! What `PATH`, the environment and the user's settings bring in, and the life of the caches.

use std::path::{Path, PathBuf};

use crate::harness::{Fixture, Run, RunResult, each_user};

fn with_path(site: &Fixture, entries: &[&Path], script: &str) -> RunResult {
    let entries = entries.iter().copied().chain(["/usr/bin", "/bin"].map(Path::new));
    let path = std::env::join_paths(entries).unwrap();
    site.pinfold(&["exec", "--", "sh", "-c", script]).env("PATH", path).ran()
}

/// An installation whose one program prints a file of its `share` directory.
fn install(site: &Fixture, prefix: &Path, name: &str) -> PathBuf {
    let program = prefix.join("bin").join(name);
    site.file(&program, "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../share/name\"");
    site.file(prefix.join("share/name"), name);
    site.command("chmod").arg("+x").arg(&program).ran().succeeded();
    program
}

fn cat(paths: &[&Path]) -> String {
    paths.iter().fold("cat".into(), |line, path| format!("{line} {}", path.display()))
}

#[test]
fn a_prefix_on_path_runs_and_shows_nothing_else_beside_it() {
    each_user(|site| {
        let prefix = site.outside.join("tool-1.0");
        install(site, &prefix, "tool");
        site.link(site.outside.join("current"), "tool-1.0")
            .file(prefix.join("login.json"), "SECRET");
        site.file(prefix.join("bin/.env"), "SECRET");
        let script =
            format!("tool; {}", cat(&[&prefix.join("login.json"), &prefix.join("bin/.env")]));
        site.unconfined(&script).says("SECRET");
        let ran = with_path(site, &[&site.outside.join("current/bin")], &script);
        assert_eq!(ran.never_says("SECRET").stdout, "tool");
    });
}

#[test]
fn links_in_a_shared_bin_dir_bring_their_programs_only() {
    each_user(|site| {
        let (local, key) = (site.home.join(".local"), site.home.join("key"));
        site.link(local.join("bin/one"), install(site, &site.home.join("apps/one"), "one"));
        install(site, &local.join("share/two"), "two");
        site.link(local.join("bin/two"), "../share/two/bin/two");
        site.file(local.join("share/other/token"), "SECRET").file(&key, "SECRET");
        site.link(local.join("bin/key"), &key);
        let script = format!("one; two; {}", cat(&[&local.join("share/other/token"), &key]));
        with_path(site, &[&local.join("bin")], &script).prints("onetwo");
    });
}

#[test]
fn home_and_dirs_of_credentials_on_path_grant_nothing() {
    each_user(|site| {
        let files = [
            "notes",
            ".ssh/id",
            ".cargo/credentials.toml",
            ".config/app/login",
            ".docker/config.json",
        ];
        let files = files.map(|name| site.home.join(name));
        for file in &files {
            site.file(file, "SECRET");
        }
        install(site, &site.home, "tool");
        let entries =
            ["", "..", "bin", "bin/..", ".ssh", ".cargo", ".config", ".docker", ".docker/bin"];
        let entries = entries.map(|name| site.home.join(name));
        let script = format!("command -v tool; {}", cat(&files.each_ref().map(PathBuf::as_path)));
        let ran = with_path(site, &entries.each_ref().map(PathBuf::as_path), &script);
        ran.task_failed().says("bin/tool").never_says("SECRET");
    });
}

#[test]
fn entries_that_the_workspace_or_the_contract_chose_grant_nothing() {
    each_user(|site| {
        let bin = site.outside.join("tool/bin");
        let script = cat(&[&install(site, &site.outside.join("tool"), "tool")]);
        site.link("linked", &bin).link("bin/tool", bin.join("tool"));
        site.link(site.home.join("through"), site.path("linked"));
        with_path(site, &[&bin], &script).succeeded();
        let chosen = [
            "../outside/tool/bin".into(),
            site.path("linked"),
            site.path("bin"),
            site.home.join("through"),
        ];
        for entry in chosen {
            with_path(site, &[&entry], &script).task_failed();
        }
        let path = format!("{}:/usr/bin:/bin", bin.display());
        site.contract(&format!("tasks:\n  t:\n    run: {script}\n    env: {{PATH: {path:?}}}\n"));
        site.run(&["run", "t"]).task_failed();
    });
}

#[test]
fn a_link_on_path_is_judged_by_both_of_its_names() {
    each_user(|site| {
        let (keys, config) = (site.home.join(".ssh"), site.outside.join("dotfiles"));
        site.file(keys.join("id"), "SECRET").link(site.outside.join("bin"), &keys);
        site.file(config.join("login"), "SECRET").link(site.home.join(".config"), &config);
        site.file(config.join("npmrc"), "fund=false")
            .link(site.home.join(".npmrc"), config.join("npmrc"));
        let script = format!("{} ~/.npmrc", cat(&[&keys.join("id"), &config.join("login")]));
        let entries = [site.outside.join("bin"), site.home.join(".config")];
        with_path(site, &[&entries[0], &entries[1]], &script).prints("fund=false");
    });
}

#[test]
fn a_node_version_of_nvm_runs_without_its_global_token() {
    each_user(|site| {
        let version = site.home.join(".nvm/versions/node/v22");
        install(site, &version, "tool");
        site.file(version.join("etc/npmrc"), "fund=false\n//m.test/:_authToken=SECRET\n");
        let script = format!("tool; {}", cat(&[&version.join("etc/npmrc")]));
        with_path(site, &[&version.join("bin")], &script).prints("toolfund=false\n");
    });
}

#[test]
fn the_environment_has_mirrors_and_certificates_and_no_credentials() {
    each_user(|site| {
        let [by_variable, by_setting] =
            ["a.pem", "b.pem"].map(|name| site.home.join("ca").join(name));
        site.file(&by_variable, "first CA").file(&by_setting, "second CA");
        site.file(site.home.join("ca/ca.key"), "SECRET")
            .file(site.home.join(".npmrc"), "cafile=~/ca/b.pem");
        let mut command = site.pinfold(&["exec", "--", "sh", "-c", "env; cat ~/ca/*"]);
        command
            .env("SSL_CERT_FILE", &by_variable)
            .env("PIP_INDEX_URL", "https://me:SECRET@m.test/simple");
        for name in ["https_proxy", "GITHUB_ENV", "GITHUB_OUTPUT", "NPM_TOKEN", "SSH_AUTH_SOCK"] {
            command.env(name, "SECRET");
        }
        let ran = command.ran().succeeded().never_says("SECRET");
        ran.says("PIP_INDEX_URL=https://m.test/simple").says("first CA").says("second CA");
    });
}

#[test]
fn a_workspace_npmrc_loses_its_token_however_it_was_saved() {
    each_user(|site| {
        let text = "fund=false\n//m.test/:_authToken=SECRET\n";
        for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            site.file(".npmrc", &saved)
                .confined("cat .npmrc")
                .says("fund=false")
                .never_says("SECRET");
            assert_eq!(site.read(".npmrc"), saved);
        }
        site.contract("tasks: {t: {run: cat .npmrc, sandbox: {write: [.npmrc]}}}");
        site.run(&["run", "t"]).succeeded().never_says("SECRET");
        site.run(&["exec", "--read", ".npmrc", "--", "cat", ".npmrc"]).says("SECRET");
        site.file(".npmrc", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        site.confined("cat .npmrc").task_failed().prints("").says("not UTF-8");
    });
}

#[test]
fn a_token_that_was_commented_out_goes_too() {
    let site = Fixture::new();
    site.file(".yarnrc.yml", "nodeLinker: pnp\n# npmAuthToken: SECRET\n")
        .file(".yarnrc", "# \"//m.test/:_authToken\" \"SECRET\"\n# Auth settings\n");
    site.confined("cat .yarnrc*").says("pnp").says("# Auth settings").never_says("SECRET");
}

#[test]
fn a_linked_npmrc_cannot_be_uncovered_for_the_next_run() {
    each_user(|site| {
        site.file("conf/npm", "fund=false\n_authToken=SECRET\n").link(".npmrc", "conf/npm");
        site.confined("rm .npmrc; mv conf moved; touch made").succeeded();
        site.confined("cat */npm").says("fund=false").never_says("SECRET");
    });
}

#[test]
fn a_workspace_npmrc_cannot_make_a_file_readable() {
    let site = Fixture::new();
    let file = site.outside.join("secret");
    site.file(&file, "SECRET").file(".npmrc", format!("cafile={}", file.display()));
    site.confined(&cat(&[Path::new(".npmrc"), &file])).says("cafile").never_says("SECRET");
}

const REMEMBER: &str = "ls ~/.cache/uv/; touch ~/.cache/uv/mark";

#[test]
fn a_cache_belongs_to_one_workspace_and_to_no_task_above_the_ceiling() {
    each_user(|site| {
        site.file("pyproject.toml", "").file(site.outside.join("pyproject.toml"), "");
        site.contract(&format!(
            "tasks:\n  t:\n    run: {REMEMBER}\n    sandbox: {{env: [TOKEN]}}\n"
        ));
        site.run(&["trust", "--yes"]).succeeded();
        site.run(&["run", "t"]).succeeded().prints("");
        site.confined(REMEMBER).succeeded().prints("");
        site.confined(REMEMBER).succeeded().prints("mark\n");
        site.run(&["run", "t"]).succeeded().prints("");
        let mut elsewhere = site.pinfold(&["exec", "--", "sh", "-c", REMEMBER]);
        elsewhere.current_dir(&site.outside).ran().succeeded().prints("");
    });
}

#[test]
fn pruning_removes_the_caches_of_vanished_workspaces_and_follows_no_link() {
    each_user(|site| {
        let (gone, kept) = (site.outside.join("gone"), site.outside.join("kept"));
        site.file("pyproject.toml", "")
            .file(gone.join("pyproject.toml"), "")
            .file(kept.join("file"), "");
        site.confined(REMEMBER).succeeded();
        let plant = format!("cd ~/.cache/uv; mkdir d; ln -s {} d/link; chmod 0 d", kept.display());
        site.pinfold(&["exec", "--", "sh", "-c", &plant]).current_dir(&gone).ran().succeeded();
        let count = || {
            site.run(&["cache", "--json"]).succeeded().json()["caches"].as_array().unwrap().len()
        };
        assert_eq!(count(), 2);
        std::fs::remove_dir_all(&gone).unwrap();
        site.run(&["cache", "prune"]).succeeded().says("gone");
        assert!(count() == 1 && site.has(kept.join("file")));
        site.confined(REMEMBER).prints("mark\n");
    });
}

#[test]
fn an_unusable_cache_dir_only_costs_persistence() {
    let site = Fixture::new();
    site.file("pyproject.toml", "").file(site.home.join(".cache"), "a file");
    site.confined("mkdir -p ~/.cache/uv && exit 3").exits(3).says("will not be kept");
}
