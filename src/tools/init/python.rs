//! Tasks for a Python project, in a virtual environment inside the workspace.

use toml::{Table, Value};

use super::{Draft, Project, Task, malformed};
use crate::contract::Diagnostic;

const PYPROJECT: &str = "pyproject.toml";
const MANIFESTS: [&str; 4] = [PYPROJECT, "setup.py", "setup.cfg", "requirements.txt"];
const PYTHON: &str = ".venv/bin/python";
/// What the dependencies of the tests are called, likeliest first.
const TEST_NAMES: [&str; 3] = ["test", "tests", "testing"];
const DEV_NAMES: [&str; 2] = ["dev", "development"];

pub fn read(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some(manifest) = MANIFESTS.into_iter().find(|name| project.has(name)) else {
        return Ok(());
    };
    let text = project.text(PYPROJECT)?.unwrap_or_default();
    let pyproject =
        Value::Table(text.parse::<Table>().map_err(|why| malformed(PYPROJECT, why.message()))?);
    let setup = |argv: &[&str]| Task::new("setup", argv);
    let venv = || Task::new("venv", &["python3", "-m", "venv", ".venv"]).prepares();
    let mut test = vec![PYTHON, "-m", "pytest"];
    let mut tasks = if project.has("uv.lock") && is_installed("uv") {
        let needs = test_needs(project, &pyproject)?;
        let mut argv = ["uv", "sync"].map(str::to_owned).to_vec();
        argv.extend(needs.extras.iter().map(|extra| format!("--extra={extra}")));
        argv.extend(needs.group.map(|group| format!("--group={group}")));
        vec![Task::new("setup", &argv).installs_from("uv")]
    } else if project.has("poetry.lock") && is_installed("poetry") {
        vec![
            setup(&["poetry", "install"])
                .installs_from("pip")
                .with_env("POETRY_VIRTUALENVS_IN_PROJECT", "true"),
        ]
    } else if has_tox_commands(project, &pyproject)? {
        // `setup` runs before each `test`, and installs the package as it is then.
        let tox = |flag| vec![PYTHON, "-m", "tox", "run", "-e", "py", flag];
        let install = [PYTHON, "-m", "pip", "install", "tox"];
        test = [tox("--skip-pkg-install"), vec!["--"]].concat();
        let install = Task::new("tox", &install).installs_from("pip");
        vec![venv(), install, setup(&tox("--notest")).installs_from("pip")]
    } else {
        vec![venv(), Task::new("setup", &pip_install(project, &pyproject)?).installs_from("pip")]
    };
    if project.mentions("manage.py", "django") {
        let manage = |verb| vec![PYTHON, "manage.py", verb];
        tasks.push(Task::new("dev", &manage("runserver")).serving(Some(8000)));
        let uses_pytest = [manifest, "requirements.txt"].map(|it| project.mentions(it, "pytest"));
        if test.contains(&"pytest") && uses_pytest == [false; 2] && !project.has("pytest.ini") {
            test = manage("test");
        }
    }
    tasks.push(Task::new("test", &test).safe());
    draft.sources.push(manifest);
    draft.programs = Some(".venv/bin");
    draft.add("python", tasks);
    Ok(())
}

/// A lock file is no use without its tool, and pip can do without both.
fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

fn at<'a>(value: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| value.get(key))
}

fn pip_install(project: &Project, pyproject: &Value) -> Result<Vec<String>, Diagnostic> {
    let needs = test_needs(project, pyproject)?;
    let mut argv = [PYTHON, "-m", "pip", "install"].map(str::to_owned).to_vec();
    let described = ["project", "build-system"].iter().any(|key| pyproject.get(key).is_some());
    if described || project.has("setup.py") {
        let extras = needs.extras.join(",");
        argv.extend([
            "-e".to_owned(),
            if extras.is_empty() { ".".to_owned() } else { format!(".[{extras}]") },
        ]);
    }
    let files = project.has("requirements.txt").then(|| "requirements.txt".to_owned());
    argv.extend(files.into_iter().chain(needs.file).flat_map(|file| ["-r".to_owned(), file]));
    // A requirement that starts with a dash would be an option.
    argv.extend(
        needs
            .packages
            .into_iter()
            .filter(|package| !package.starts_with('-') && package != "pytest"),
    );
    argv.push("pytest".to_owned());
    Ok(argv)
}

/// What a project says that its tests need.
#[derive(Default, PartialEq)]
struct Needs {
    extras: Vec<String>,
    group: Option<String>,
    file: Option<String>,
    packages: Vec<String>,
}

/// What is listed for the tests, else for development, else beside pytest.
fn test_needs(project: &Project, pyproject: &Value) -> Result<Needs, Diagnostic> {
    let setup = [project.text("setup.py")?, project.text("setup.cfg")?]
        .map(Option::unwrap_or_default)
        .concat();
    let named = |name| needs_named(project, pyproject, &setup, name);
    let others = DEV_NAMES.into_iter().chain(listing_pytest(pyproject));
    let mut all = TEST_NAMES.into_iter().chain(others).map(named);
    Ok(all.find(|needs| *needs != Needs::default()).unwrap_or_default())
}

/// The extras and dependency groups that hold pytest.
fn listing_pytest(pyproject: &Value) -> impl Iterator<Item = &str> {
    let tables = [
        at(pyproject, &["dependency-groups"]),
        at(pyproject, &["project", "optional-dependencies"]),
    ];
    let holds = |list: &Value| {
        list.as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .any(|entry| entry.starts_with("pytest"))
    };
    let lists = tables.into_iter().flatten().filter_map(Value::as_table).flatten();
    lists.filter(move |(_, list)| holds(list)).map(|(name, _)| name.as_str())
}

fn needs_named(project: &Project, pyproject: &Value, setup: &str, name: &str) -> Needs {
    let in_setup = setup.split_once("extras_require").is_some_and(|(_, extras)| {
        [format!("'{name}'"), format!("\"{name}\""), format!("\n{name} =")]
            .iter()
            .any(|key| extras.contains(key))
    });
    let extra = in_setup || at(pyproject, &["project", "optional-dependencies", name]).is_some();
    let files = [
        format!("requirements-{name}.txt"),
        format!("requirements_{name}.txt"),
        format!("{name}-requirements.txt"),
        format!("{name}_requirements.txt"),
        format!("requirements/{name}.txt"),
        format!("{name}/requirements.txt"),
    ];
    let mut packages = group_packages(pyproject, name);
    let poetry =
        at(pyproject, &["tool", "poetry", "group", name, "dependencies"]).and_then(Value::as_table);
    packages.extend(poetry.into_iter().flat_map(Table::keys).cloned());
    Needs {
        extras: Vec::from_iter(extra.then(|| name.to_owned())),
        group: at(pyproject, &["dependency-groups", name]).map(|_| name.to_owned()),
        file: files.into_iter().find(|file| project.has(file)),
        packages,
    }
}

/// A dependency group with those that it includes. Only recent releases of pip read them.
fn group_packages(pyproject: &Value, name: &str) -> Vec<String> {
    let (mut packages, mut pending, mut seen) =
        (Vec::new(), vec![name], std::collections::HashSet::new());
    while let Some(name) = pending.pop() {
        if !seen.insert(name) {
            continue;
        }
        let group = at(pyproject, &["dependency-groups", name]).and_then(Value::as_array);
        for entry in group.into_iter().flatten() {
            packages.extend(entry.as_str().map(str::to_owned));
            pending.extend(entry.get("include-group").and_then(Value::as_str));
        }
    }
    packages
}

/// Whether tox's default environment runs something. One that does not succeeds with no test.
fn has_tox_commands(project: &Project, pyproject: &Value) -> Result<bool, Diagnostic> {
    let own = project.text("tox.toml")?.unwrap_or_default().parse::<Table>();
    let own = Value::Table(own.map_err(|why| malformed("tox.toml", why.message()))?);
    let tables = [Some(&own), at(pyproject, &["tool", "tox"])];
    let legacy = at(pyproject, &["tool", "tox", "legacy_tox_ini"]).and_then(Value::as_str);
    let files = [project.text("tox.ini")?, project.text("setup.cfg")?];
    let mut texts = files.iter().flatten().map(String::as_str).chain(legacy);
    Ok(texts.any(has_plain_command)
        || tables.into_iter().flatten().any(|it| at(it, &["env_run_base", "commands"]).is_some()))
}

/// Whether `commands` under `[testenv]` has a line with no condition, such as `lint:`, before it.
fn has_plain_command(ini: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = ini.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#'));
    let section = lines.skip_while(|line| line.trim() != "[testenv]").skip(1);
    let mut lines = section
        .take_while(|line| !line.trim_start().starts_with('['))
        .skip_while(|line| line.split('=').next().map(str::trim) != Some("commands"));
    let Some(key) = lines.next() else { return false };
    let first = key.split_once('=').map(|(_, value)| value);
    let mut commands = first.into_iter().chain(lines.take_while(|it| indent(it) > indent(key)));
    commands.any(|line| line.split_whitespace().next().is_some_and(|word| !word.ends_with(':')))
}
