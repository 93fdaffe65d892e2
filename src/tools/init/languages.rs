//! Tasks for languages whose own tool has the same commands in every project.

use super::{Draft, Project, Task};
use crate::contract::Diagnostic;

pub fn rust(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("Cargo.toml") {
        draft.sources.push("Cargo.toml");
        let cargo =
            |name, verb| Task::new(name, &["cargo", verb, "--offline", "--workspace"]).safe();
        let setup = Task::new("setup", &["cargo", "fetch"]).installs_from("cargo");
        draft.add(
            "rust",
            vec![setup, cargo("build", "build"), cargo("lint", "clippy"), cargo("test", "test")],
        );
    }
    Ok(())
}

pub fn go(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    if project.has("go.mod") {
        draft.sources.push("go.mod");
        let go = |name, verb| Task::new(name, &["go", verb, "./..."]).safe();
        let setup = Task::new("setup", &["go", "mod", "download"]).installs_from("go");
        draft.add("go", vec![setup, go("build", "build"), go("lint", "vet"), go("test", "test")]);
    }
    Ok(())
}

pub fn ruby(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some(source) = project.find(&["Gemfile", "gems.rb"]) else { return Ok(()) };
    // With no lock file, `bundle install` asks the registry even when every gem is installed.
    let install = ["sh", "-c", "bundle check || bundle install"];
    let mut tasks = vec![Task::new("setup", &install).installs_from("gem")];
    let is_rails = project.has("bin/rails");
    let test: Option<&[&str]> = if project.has(".rspec") || project.has("spec/spec_helper.rb") {
        Some(&["rspec"])
    } else if is_rails {
        Some(&["bin/rails", "test"])
    } else {
        project.find(&["Rakefile", "rakefile", "Rakefile.rb"]).and(Some(&["rake", "test"]))
    };
    let bundled = |name, words: &[&str]| Task::new(name, &[&["bundle", "exec"], words].concat());
    tasks.extend(test.map(|words| bundled("test", words).safe()));
    if is_rails {
        tasks.push(bundled("dev", &["bin/rails", "server"]).serving(Some(3000)));
    } else if project.has("_config.yml") && project.mentions(source, "jekyll") {
        tasks.push(bundled("build", &["jekyll", "build"]).safe());
        tasks.push(bundled("dev", &["jekyll", "serve"]).serving(Some(4000)));
    }
    draft.sources.push(source);
    draft.add("ruby", tasks);
    Ok(())
}

pub fn dotnet(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let kinds = ["*.sln", "*.slnx", "*.csproj", "*.fsproj", "*.vbproj"];
    // With two in a folder, dotnet wants one named.
    let first = |kind: &'static str| Some((kind, project.ending(&kind[1..]).into_iter().next()?));
    let Some((kind, file)) = kinds.into_iter().find_map(first) else { return Ok(()) };
    let file = format!("./{file}");
    let offline = |verb| Task::new(verb, &["dotnet", verb, &file, "--no-restore"]).safe();
    let setup = Task::new("setup", &["dotnet", "restore", &file]).installs_from("nuget");
    draft.sources.push(kind);
    draft.add("dotnet", vec![setup, offline("build"), offline("test")]);
    Ok(())
}

/// Both tools find out what they need only as they run, so each task gets the registry.
pub fn java(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let gradle = ["build.gradle.kts", "build.gradle", "settings.gradle.kts", "settings.gradle"];
    let tools = [
        (&["pom.xml"][..], "maven", ["./mvnw", "mvn"], "--batch-mode", "compile"),
        (&gradle[..], "gradle", ["./gradlew", "gradle"], "--no-daemon", "assemble"),
    ];
    for (sources, registry, [wrapper, installed], flag, build) in tools {
        let Some(source) = project.find(sources) else { continue };
        let program = if project.has(wrapper) { wrapper } else { installed };
        let task = |name, goal| Task::new(name, &[program, flag, goal]).downloads_from(registry);
        draft.sources.push(source);
        draft.add(registry, vec![task("build", build).safe(), task("test", "test").safe()]);
    }
    Ok(())
}
