//! `pinfold step`, given the files and variables of a runner. `act.rs` has a real one.

use std::process::Command;

use crate::commands::runner_commands;
use crate::harness::{Fixture, Run, both_backends, each_backend};
use crate::network::world::World;

const FILES: [&str; 4] = ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV", "GITHUB_PATH"];

/// The runner's temporary folder is `outside`, and each of its files is named for its variable.
fn step(site: &Fixture, flags: &[&str], script: &str) -> Command {
    site.file("../outside/script", script).file("../outside/event.json", "{\"number\": 7}");
    let mut command = site.pinfold(&[&["step"], flags].concat());
    command.arg(site.outside.join("script")).env("RUNNER_TEMP", &site.outside);
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_WORKSPACE", &site.workspace);
    command.env("GITHUB_EVENT_PATH", site.outside.join("event.json")).env("GITHUB_SHA", "abc");
    for name in FILES {
        site.file(site.outside.join(name), "");
        command.env(name, site.outside.join(name));
    }
    command
}

fn given(site: &Fixture, file: &str) -> String {
    site.read(site.outside.join(file))
}

/// The pairs in one of the runner's files, for values of one line.
fn pairs(site: &Fixture, file: &str) -> Vec<String> {
    let text = given(site, file);
    let lines = Vec::from_iter(text.lines());
    let pair = |lines: &[&str]| format!("{}={}", lines[0].split_once("<<").unwrap().0, lines[1]);
    lines.chunks(3).map(pair).collect()
}

#[test]
fn a_step_has_the_checkout_the_harmless_variables_and_a_temp_that_lasts() {
    each_backend(|site| {
        let script = r#"echo "$GITHUB_SHA $(cat $GITHUB_EVENT_PATH) ${PWD##*/} [$ACTIONS_RUNTIME_TOKEN]"
echo kept > "$RUNNER_TEMP/file"; touch ../made; printf 'a=1\r\n' >> "$GITHUB_OUTPUT"
echo '# Done' >> "$GITHUB_STEP_SUMMARY"; false; echo unreached"#;
        let mut first = step(site.dir("sub"), &[], script);
        first.current_dir(site.path("sub")).env("ACTIONS_RUNTIME_TOKEN", "hunter2");
        let ran = first.ran().exits(1).says("abc {\"number\": 7} sub []\n").never_says("unreached");
        ran.says("The script names ACTIONS_RUNTIME_TOKEN, which it was not given");
        assert!(site.has("made") && given(site, "GITHUB_STEP_SUMMARY").ends_with("\n# Done\n"));
        assert_eq!(pairs(site, "GITHUB_OUTPUT"), ["a=1"]);

        let script = "import os; print(open(os.environ['RUNNER_TEMP'] + '/file').read(), end='')";
        step(site, &["python3"], script).ran().succeeded().prints("kept\n");
        assert_eq!(given(site, "GITHUB_STEP_SUMMARY"), "");
        let ran = step(site, &[], "touch lost").current_dir(&site.outside).ran();
        assert!(ran.stdout.contains("Use $RUNNER_TEMP") && !site.has("../outside/lost"), "{ran:?}");
        site.unconfined("! ls -d ../outside/pinfold-step-*").succeeded();
    });
}

#[test]
fn only_listed_names_reach_later_steps_and_the_runners_files_are_out_of_reach() {
    each_backend(|site| {
        let script = format!(
            r#"printf 'BASH_ENV=x\nVERSION<<E\n1\nE\nPATH=/x\n' >> "$GITHUB_ENV"; echo /bin2 >> "$GITHUB_PATH"
for file in GITHUB_ENV GITHUB_PATH script; do echo DIRECT=1 >> {}/$file || true; done"#,
            site.outside.display()
        );
        step(site, &["--export", "VERSION"], &script)
            .ran()
            .succeeded()
            .says("set BASH_ENV, PATH for later")
            .says("Use $RUNNER_TEMP");
        assert_eq!(pairs(site, "GITHUB_ENV"), ["VERSION=1"]);
        assert_eq!([given(site, "GITHUB_PATH"), given(site, "script")], ["", &script]);

        step(site, &["--export", "PATH,BASH_ENV"], &script).ran().succeeded();
        assert_eq!(pairs(site, "GITHUB_ENV"), ["BASH_ENV=x", "PATH=/x"]);
        assert_eq!(given(site, "GITHUB_PATH"), "/bin2\n");
        step(site, &["--export", "VERSION"], "echo $VERSION")
            .env("VERSION", "1")
            .ran()
            .prints("1\n");
        site.unconfined("echo DIRECT=1 >> ../outside/GITHUB_ENV").succeeded();
    });
}

#[test]
fn a_link_or_contract_at_the_working_directory_moves_no_grant() {
    each_backend(|site| {
        site.file("../outside/action/pinfold.yaml", "tasks: {t: {run: 'true'}}").dir("dist");
        site.dir("../outside/action/dist").dir(".github/actions/local/dist");
        let script = "touch dist/made || true; touch $GITHUB_WORKSPACE/dist/made";
        for target in ["../outside/action", ".github/actions/local"] {
            step(site, &[], &format!("ln -sfn {target} sub")).ran().succeeded();
            for flags in [&[][..], &["--write", "dist"]] {
                step(site, flags, script).current_dir(site.path("sub")).ran();
                assert!(!site.has("sub/dist/made"), "{target} {flags:?}");
            }
        }
        assert!(site.has("dist/made"));

        site.contract("sandbox: {protect: [dist/made]}\ntasks: {t: {run: 'true'}}");
        site.file("dist/pinfold.yaml", "tasks: {t: {run: 'true'}}");
        step(site, &[], "touch other; rm made").current_dir(site.path("dist")).ran().exits(1);
        assert!(site.has("dist/other") && site.has("dist/made"));
    });
}

#[test]
fn a_file_that_is_malformed_or_swapped_fails_the_step_and_passes_nothing() {
    let site = Fixture::new();
    site.file("../outside/secret", "a=hunter2\n");
    let link = format!("ln -sf {}/secret", site.outside.display());
    for (act, why) in [
        ("printf 'a=1\\nb<<E\\n' >", "line 2"),
        (&link, "not passed on"),
        ("rm $GITHUB_OUTPUT; mkfifo", "not a regular file"),
        ("truncate -s 1G", "larger than"),
    ] {
        step(&site, &[], &format!("{act} $GITHUB_OUTPUT")).ran().exits(1).says(why);
        assert_eq!(given(&site, "GITHUB_OUTPUT"), "");
    }
    site.run(&["step", "bash"]).exits(2).says("{0}");
}

#[test]
fn annotations_and_groups_pass_and_other_commands_are_text() {
    let site = Fixture::new();
    let script =
        "echo '::group::Build'; echo '::warning file=a.rs,line=2,name=x::50%25 of%0Ait' >&2
echo '::set-env name=A::b'; printf 'x\\r::stop-commands::t\\n'; echo 'a ##[add-path]b'; printf ::";
    let ran = step(&site, &[], script).ran().succeeded().says(":\\:set-env name=A::b");
    assert_eq!(runner_commands(&ran.stderr), ["::warning file=a.rs,line=2::50%25 of%0Ait"]);
    let withheld =
        "::warning title=Pinfold::These commands to the runner were not passed on: set-env.";
    let log = ran.stdout.replace('\r', "\n");
    assert_eq!(runner_commands(&log), ["::group::Build", "::endgroup::", withheld]);
}

#[test]
fn a_masked_value_is_never_shown_and_leaves_only_where_the_runner_masks_it() {
    let site = Fixture::new();
    let script = "echo ::add-mask::hunter2; echo is hunter2; echo ::notice::hunter2; getent hosts hunter2.test || true
echo hunter2 >> $GITHUB_STEP_SUMMARY; echo key=hunter2 >> $GITHUB_OUTPUT";
    step(&site, &[], script).ran().exits(1).says("is ***").says("--masks").never_says("hunter2");
    assert!(FILES.iter().all(|file| !given(&site, file).contains("hunter2")));
    let ran = step(&site, &["--masks"], script).ran().succeeded();
    assert_eq!(runner_commands(&ran.stdout)[..2], ["::add-mask::hunter2", "::notice::***"]);
    assert_eq!(pairs(&site, "GITHUB_OUTPUT"), ["key=hunter2"]);
}

#[test]
fn a_denial_leads_the_summary_with_the_flag_that_grants_it() {
    let site = Fixture::new();
    let ran = step(&site, &[], "echo '<!--' >> $GITHUB_STEP_SUMMARY; getent hosts a.test").ran();
    assert_eq!(
        runner_commands(&ran.stdout),
        ["::error title=Pinfold denied `bash`::connect a.test"]
    );
    let summary = given(&site, "GITHUB_STEP_SUMMARY");
    assert!(summary.split_once("<!--").unwrap().0.contains("--net a.test"), "{summary}");
}

#[test]
fn an_observed_step_is_green_and_its_summary_has_the_flag_to_paste() {
    both_backends(|site| {
        let world = World::new(site);
        let fetch =
            |flags: &[&str]| world.on_host(&step(site, flags, "curl -sf unlisted.test/page")).ran();
        fetch(&[]).exits(6);
        fetch(&["--observe", "network"]).succeeded().says("::warning title=Pinfold would have");
        let summary = given(site, "GITHUB_STEP_SUMMARY");
        let flags = summary.lines().find_map(|line| line.split_once("add: ")).unwrap().1;
        fetch(&Vec::from_iter(flags.split(' '))).succeeded().never_says("::warning");
    });
}
