//! The CI projection, and the GitHub workflow that is rendered from it.

use serde_json::{Value, json};

use crate::harness::{Fixture, Run, RunResult, binary};
use crate::trust::commit;

const MANAGED: &str = ".github/workflows/pinfold-ci.yml";

fn contract(verify: &str, publish: &str, release: &str, safe: &[&str]) -> String {
    let canaries = json!([{"workflow": release}, {"task": publish}, {"task": publish}]);
    json!({
        "agent": {"safe_tasks": safe, "refusal_canaries": canaries},
        "tasks": {verify: {"run": "touch verified"}, publish: {"run": "touch published"}},
        "workflows": {"ci": {"run": {"task": verify}}, release: {"run": {"task": publish}}},
    })
    .to_string()
}

fn plain() -> String {
    contract("check:all", "publish", "release", &["check:all"])
}

fn github(site: &Fixture, operation: &str, flags: &[&str]) -> RunResult {
    site.run(
        &[&["ci", "github", operation, "--workflow", "ci", "--target-os", "linux"], flags].concat(),
    )
}

#[test]
fn check_ids_are_stable_and_can_keep_otas_prefix() {
    let site = Fixture::new();
    let project = |flags: &[&str]| {
        site.run(
            &[
                &[
                    "ci",
                    "projection",
                    "--workflow",
                    "ci",
                    "--mode",
                    "native",
                    "--target-os",
                    "linux",
                    "--json",
                ],
                flags,
            ]
            .concat(),
        )
    };
    site.contract(&plain());
    let projection = project(&[]).succeeded().json()["projection"].take();
    let ids = [
        "verify.check-all",
        "sandbox-proof",
        "review",
        "refusal-canary.task.publish",
        "refusal-canary.workflow.release",
    ];
    assert_eq!(projection["merge_check_ids"], json!(ids.map(|id| format!("pinfold.{id}"))));
    assert_eq!(
        project(&["--id-prefix", "ota"]).json()["projection"]["merge_check_ids"],
        json!(ids.map(|id| format!("ota.{id}")))
    );

    let expecting = ["--expect-identity", projection["identity"].as_str().unwrap()];
    site.contract(&plain().replace("touch verified", "true"));
    project(&expecting).succeeded();
    site.contract(&plain().replace("publish", "ship"));
    assert_eq!(project(&expecting).exits(1).json()["code"], "projection_identity_mismatch");
    site.contract(&contract("verify", "publish", "release", &[]));
    assert_eq!(project(&[]).exits(1).json()["refusal"]["blocked_task"], "verify");
}

#[test]
fn two_canaries_never_share_a_check() {
    let site = Fixture::new();
    site.contract(
        "agent: {safe_tasks: [t], refusal_canaries: [{task: 'a:b'}, {task: a-b}]}
tasks: {t: {run: 'true'}, 'a:b': {run: 'true'}, a-b: {run: 'true'}}
workflows: {ci: {run: {task: t}}}
",
    );
    github(&site, "render", &[]).exits(1).says("pinfold.refusal-canary.task.a-b");
}

#[test]
fn sync_writes_only_its_own_file_and_check_finds_drift() {
    let site = Fixture::new();
    let fails = |operation, flags: &[&str]| {
        github(&site, operation, &[flags, &["--json"]].concat()).exits(1).json()["code"].take()
    };
    let rendered = github(site.contract(&plain()), "render", &[]).succeeded().stdout;
    assert_eq!(fails("check", &[]), "managed_output_stale");
    assert!(!site.has(".github"));
    for mutated in [true, false] {
        assert_eq!(github(&site, "sync", &["--json"]).succeeded().json()["mutated"], mutated);
    }
    assert_eq!(site.read(MANAGED), rendered);
    github(site.file(MANAGED, rendered.replace('\n', "\r\n")), "check", &[]).succeeded();

    let caller = |file| format!("on: push\njobs: {{gate: {{uses: ./{file}}}}}\n");
    github(site.file("caller.yml", caller(MANAGED)), "check", &["--caller", "caller.yml"])
        .succeeded();
    site.file("caller.yml", caller("other.yml"));
    assert_eq!(fails("check", &["--caller", "caller.yml"]), "caller_projection_reference_mismatch");

    site.file(MANAGED, rendered.replace("--expect-refusal", "--dry-run"));
    assert_eq!(fails("check", &[]), "managed_output_stale");
    site.file(MANAGED, &rendered).contract(&plain().replace("publish", "ship"));
    assert_eq!(fails("check", &[]), "managed_output_stale");

    site.file(MANAGED, "name: mine\n");
    assert_eq!(fails("sync", &[]), "managed_output_unowned");
    assert_eq!(site.read(MANAGED), "name: mine\n");
    site.unconfined("rm -r .github && ln -s ../outside .github").succeeded();
    assert_eq!(fails("sync", &[]), "managed_output_unowned");
    assert!(!site.has("../outside/workflows"));
}

/// Runs a job's commands as the runner would, and returns the exit code of the first that fails.
fn run_job(site: &Fixture, job: &Value, base: &str) -> i32 {
    let scripts = job["steps"].as_array().unwrap().iter().filter_map(|step| step["run"].as_str());
    let run = |script: &str| {
        assert!(!script.contains("${{"), "{script}");
        let script = format!("pinfold() {{ {} \"$@\"; }}\n{script}", binary().display());
        let mut bash = site.command("bash");
        bash.env("RUNNER_TEMP", &site.outside)
            .env("GITHUB_STEP_SUMMARY", site.outside.join("summary"));
        let ran = bash.args(["-e", "-c", &script]).env("PINFOLD_BASE", base).ran();
        eprintln!("{script}\n{ran:?}");
        ran.code
    };
    scripts.map(run).find(|code| *code != 0).unwrap_or(0)
}

fn jobs(site: &Fixture, file: &str) -> Value {
    serde_saphyr::from_str::<Value>(&site.read(file)).unwrap()["jobs"].take()
}

#[test]
fn hostile_names_pass_actionlint_and_run_as_themselves() {
    for name in [
        "it's \"q\": #x",
        "a\nb: c\n::error::",
        "${{ github.token }} $(touch injected) `id` \\ $",
        "\u{85}é\t*",
    ] {
        let site = Fixture::new();
        let [verify, publish, release] = ["v", "p", "r"].map(|role| format!("{role}{name}"));
        commit(site.contract(&contract(&verify, &publish, &release, &[&verify])));
        github(&site, "sync", &["--uses", "fixture/action@v1"]).succeeded();
        let linted = std::process::Command::new("actionlint").arg(site.path(MANAGED)).output();
        RunResult::from(linted.expect("actionlint is installed")).succeeded();

        let jobs = jobs(&site, MANAGED);
        assert_eq!(
            ["verify", "prove", "canary-1", "canary-2"].map(|job| run_job(&site, &jobs[job], "")),
            [0; 4]
        );
        assert!(site.has("verified") && !site.has("published") && !site.has("injected"));
        site.contract(&contract(&verify, &publish, &release, &[&verify, &publish]));
        assert_eq!(
            ["prove", "canary-1", "canary-2"].map(|job| run_job(&site, &jobs[job], "")),
            [1; 3]
        );
    }
}

#[test]
fn on_a_pull_request_the_lane_is_the_bases_and_the_canaries_are_its_own() {
    let site = Fixture::new();
    commit(site.file("app/pinfold.yaml", plain()));
    site.pinfold(&["ci", "github", "sync", "--workflow", "ci", "--install", "true"])
        .current_dir(site.path("app"))
        .ran()
        .succeeded();
    let proposed = contract("check:all", "publish", "release", &["check:all", "publish"]);
    commit(site.file("app/pinfold.yaml", proposed.replace("touch verified", "touch proposed")));
    let jobs = jobs(&site, MANAGED);
    assert_eq!(["verify", "canary-1"].map(|job| run_job(&site, &jobs[job], "HEAD~")), [0, 1]);
    assert!(site.has("app/verified") && !site.has("app/proposed"));
}

#[test]
fn the_lane_of_a_server_ends_once_it_is_ready() {
    let site = Fixture::new();
    let contract = |serve: &str| {
        let runtime = json!({"kind": "service", "listeners": {"web": {"tcp": 8123}}});
        let task = json!({"run": serve, "safe_for_agent": true, "runtime": runtime, "sandbox": {"listen": []}});
        json!({"tasks": {"serve": task}, "workflows": {"ci": {"run": {"task": "serve"}}}})
            .to_string()
    };
    github(site.contract(&contract("python3 -m http.server 8123")), "sync", &[]).succeeded();
    let lane = &jobs(&site, MANAGED)["verify"];
    assert_eq!(run_job(&site, lane, ""), 0);
    assert_eq!(run_job(site.contract(&contract("exit 3")), lane, ""), 3);
}

#[test]
fn under_github_actions_denials_and_refusals_are_annotated_and_summarised() {
    let site = Fixture::new();
    site.file(
        "app/pinfold.yaml",
        "tasks:
  quiet: {run: 'true'}
  denied: {run: 'touch \"$(printf \".git/a\\n::add-mask::b\")\" pinfold.yaml; getent hosts a.test'}
  wide:
    run: 'true'
    sandbox: {env: [TOKEN]}
",
    );
    let run = |task| {
        site.file("../outside/summary", "");
        let mut command = site.pinfold(&["run", task]);
        command.current_dir(site.path("app")).env("GITHUB_ACTIONS", "true");
        command.env("GITHUB_WORKSPACE", &site.workspace);
        let log = command.env("GITHUB_STEP_SUMMARY", site.outside.join("summary")).ran().stdout;
        let commands = crate::commands::runner_commands(&log).into_iter().map(str::to_owned);
        (Vec::from_iter(commands), site.read("../outside/summary"))
    };
    assert_eq!(run("quiet"), (Vec::new(), String::new()));

    let (commands, summary) = run("denied");
    let [only] = &commands[..] else { panic!("{commands:?}") };
    assert!(only.starts_with("::error title=Pinfold denied `denied`::"), "{only}");
    assert!(only.contains("connect a.test") && only.contains("pinfold.yaml"), "{only}");
    assert!(summary.contains("network: [\"a.test\"]"), "{summary}");
    assert!(summary.lines().skip(2).all(|line| line.is_empty() || line.starts_with("    ")));

    let (commands, summary) = run("wide");
    let place = "(above_ceiling),file=app/pinfold.yaml,line=6::";
    assert!(commands[0].starts_with("::error ") && commands[0].contains(place), "{commands:?}");
    assert!(summary.contains("TOKEN"), "{summary}");
}

#[test]
fn each_canarys_job_fails_for_that_canary_alone() {
    let site = Fixture::new();
    let contract = |safe: &str, sandbox: &str| {
        format!(
            "agent:
  safe_tasks: [{safe}]
  refusal_canaries: [{{effect: {{connect: a.test}}}}, {{effect: {{env: TOKEN}}}}, {{task: publish}}]
tasks: {{t: {{run: 'true'}}, helper: {{run: 'true', sandbox: {{{sandbox}}}}}, publish: {{run: 'true'}}}}
workflows: {{ci: {{run: {{task: t}}}}}}
"
        )
    };
    github(site.contract(&contract("t", "")), "sync", &["--install", "true"]).succeeded();
    let jobs = jobs(&site, MANAGED);
    for (safe, sandbox, codes) in [
        ("t, helper", "network: [a.test]", [1, 0, 0]),
        ("t, helper", "env: [TOKEN]", [0, 1, 0]),
        ("t, publish", "", [0, 0, 1]),
    ] {
        site.contract(&contract(safe, sandbox));
        assert_eq!([1, 2, 3].map(|n| run_job(&site, &jobs[format!("canary-{n}")], "")), codes);
    }
    site.run(&["prove", "--canary", "env OTHER"]).exits(2).says("not a canary");
}

#[test]
fn the_review_job_fails_on_a_widening_and_on_a_finding() {
    let site = Fixture::new();
    let contract = |task: &str| {
        format!(
            "tasks: {{t: {{safe_for_agent: true, {task}}}}}\nworkflows: {{ci: {{run: {{task: t}}}}}}"
        )
    };
    commit(site.contract(&contract("run: 'true', sandbox: {write: []}")));
    github(&site, "sync", &["--install", "true"]).succeeded();
    let review = &jobs(&site, MANAGED)["review"];
    assert_eq!(run_job(&site, review, "HEAD"), 0);
    commit(site.contract(&contract("run: 'true', sandbox: {write: [reports]}")));
    assert_eq!([run_job(&site, review, ""), run_job(&site, review, "HEAD~")], [0, 1]);
    assert!(site.read("../outside/summary").contains("reports"));
    site.contract(&contract("run: 'true', sandbox: {network: [public], env: [NPM_TOKEN]}"));
    assert_eq!(run_job(&site, review, ""), 1);
}

#[test]
fn actions_are_pinned_and_set_up_steps_and_secrets_are_checked() {
    let site = Fixture::new();
    let steps =
        "# tools\n- uses: a/b@v1 # kept\n  with: {v: '3.10'}\n- run: |\n    one\n\n    two\n";
    let flags = ["--setup", "setup.yml", "--secret", "TOKEN", "--install", "true"];
    site.contract(&plain()).file("setup.yml", steps);
    let rendered = github(&site, "render", &flags).succeeded().stdout;
    site.file("setup.yml", format!("\u{feff}{}", steps.replace('\n', "\r\n")));
    github(&site, "sync", &flags).succeeded();
    assert_eq!(site.read(MANAGED), rendered);
    RunResult::from(
        std::process::Command::new("actionlint").arg(site.path(MANAGED)).output().unwrap(),
    )
    .succeeded();

    let jobs = jobs(&site, MANAGED);
    assert_eq!(jobs["verify"]["steps"][3], json!({"run": "one\n\ntwo\n"}));
    assert_eq!(rendered.matches("secrets.TOKEN").count(), 1);
    let steps = jobs.as_object().unwrap().values().flat_map(|job| job["steps"].as_array().unwrap());
    for action in steps.filter_map(|step| step["uses"].as_str()).filter(|it| *it != "a/b@v1") {
        assert_eq!(action.split_once('@').unwrap().1.len(), 40, "{action}");
    }
    github(&site, "render", &["--uses", "a/b@v1"]).succeeded().says("can be moved");
    for bad in
        ["", "steps: []", "[{run: a}]", "- name: x", "- {run: a, uses: b}", "- run: a\njobs: b"]
    {
        github(site.file("setup.yml", bad), "render", &flags).exits(2).says("setup.yml");
    }
    for bad in ["a b", "GITHUB_TOKEN", "pinfold_policy"] {
        github(&site, "render", &["--secret", bad]).exits(2);
    }
}
