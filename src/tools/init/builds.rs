//! Tasks for projects that generate their build files first.

use super::{Draft, Project, Task};
use crate::contract::Diagnostic;

fn steps(setup: &[&str], build: &[&str], test: &[&str]) -> Vec<Task> {
    let (setup, build) = (Task::new("setup", setup), Task::new("build", build));
    vec![setup.prepares(), build.prepares(), Task::new("test", test).safe()]
}

pub fn cmake(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("CMakeLists.txt") {
        draft.sources.push("CMakeLists.txt");
        // By default, ctest succeeds when it finds no test.
        let ctest = ["ctest", "--test-dir", "build", "--output-on-failure", "--no-tests=error"];
        let setup = ["cmake", "-S", ".", "-B", "build"];
        draft.add("cmake", steps(&setup, &["cmake", "--build", "build"], &ctest));
    }
    Ok(())
}

/// Autotools, or a `configure` that was written by hand.
pub fn configure(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some(source) = project.find(&["configure.ac", "configure.in", "configure"]) else {
        return Ok(());
    };
    let has_rule = |rule| ["Makefile.in", "Makefile"].iter().any(|it| project.mentions(it, rule));
    let test = if has_rule("\ntest:") && !has_rule("\ncheck:") { "test" } else { "check" };
    let mut tasks = steps(&["./configure"], &["make"], &["make", test]);
    if source != "configure" {
        // A project's own script also makes what autoreconf alone would miss.
        let generate = match project.find(&["autogen.sh", "bootstrap.sh", "buildconf"]) {
            Some(script) => Task::new("generate", &[format!("./{script}")]),
            None => Task::new("generate", &["autoreconf", "--install"]),
        };
        tasks.insert(0, generate.with_env("NOCONFIGURE", "1").prepares());
    }
    draft.sources.push(source);
    draft.add("autotools", tasks);
    Ok(())
}

pub fn meson(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("meson.build") {
        draft.sources.push("meson.build");
        let dir = if project.has("CMakeLists.txt") { "build/meson" } else { "build" };
        let test = ["meson", "test", "-C", dir, "--print-errorlogs"];
        draft
            .add("meson", steps(&["meson", "setup", dir], &["meson", "compile", "-C", dir], &test));
    }
    Ok(())
}

pub fn perl(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if let Some(source) = project.find(&["Makefile.PL", "Build.PL"]) {
        draft.sources.push(source);
        let tool = if source == "Build.PL" { "./Build" } else { "make" };
        draft.add("perl", steps(&["perl", source], &[tool], &[tool, "test"]));
    }
    Ok(())
}
