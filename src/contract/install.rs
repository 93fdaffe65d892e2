//! Dependency installs: the typed ones, and the commands that are known to be one.

use std::path::PathBuf;

use super::scope::{Scope, refuse};
use super::yaml::Fields;
use super::{Body, Command, Destination, Target};

type Words = &'static [&'static str];

/// A registry, the programs that use it, and the words after the program that make an install.
const KNOWN: [(&str, Words, &[Words]); 17] = [
    ("npm", &["npm"], &[&["ci"], &["install"], &["i"], &["clean-install"]]),
    ("bun", &["bun"], &[&["ci"], &["install"], &["i"]]),
    ("deno", &["deno"], &[&["install"], &["cache"]]),
    ("gem", &["bundle"], &[&["install"], &[]]),
    ("composer", &["composer"], &[&["install"]]),
    ("nuget", &["dotnet"], &[&["restore"], &["tool", "restore"]]),
    ("pnpm", &["pnpm"], &[&["install"], &["i"], &["fetch"]]),
    ("yarn", &["yarn"], &[&["install"], &[]]),
    ("pip", &["pip"], &[&["install"], &["download"]]),
    ("pip", &["python"], &[&["pip", "install"], &["pip", "download"]]),
    ("uv", &["uv"], &[&["sync"], &["pip", "install"], &["pip", "sync"]]),
    ("pip", &["poetry"], &[&["install"], &["sync"]]),
    ("cargo", &["cargo"], &[&["fetch"], &["vendor"]]),
    ("go", &["go"], &[&["mod", "download"]]),
    ("conda", &["conda", "mamba", "micromamba"], &[&["install"], &["create"], &["env", "create"]]),
    ("maven", &["mvn", "mvnw"], &[&["dependency:resolve"], &["dependency:go-offline"]]),
    ("gradle", &["gradle", "gradlew"], &[&["dependencies"]]),
];

/// The program of a command that does nothing else, and its words that are not flags.
fn plain_words(command: &Command) -> Option<(&str, Vec<&str>)> {
    let words: Vec<_> = match command.shell_text().map(str::trim) {
        Some(text) if text.contains([';', '&', '|', '$', '`', '(', '\n']) => return None,
        Some(text) => text.split_whitespace().collect(),
        None => command.argv.iter().filter_map(|word| word.to_str()).collect(),
    };
    let program = words.first()?.rsplit('/').next()?;
    let rest = words[1..].iter().copied().filter(|word| !word.starts_with('-'));
    Some((program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'), rest.collect()))
}

/// The registry that `command` installs from, if it does nothing else.
pub(super) fn registry_of(command: &Command) -> Option<&'static str> {
    let (program, rest) = plain_words(command)?;
    let (registry, _, forms) = KNOWN.iter().find(|(_, programs, _)| programs.contains(&program))?;
    let fits = |form: &&[&str]| rest.starts_with(form) && form.is_empty() == rest.is_empty();
    forms.iter().any(fits).then_some(registry)
}

impl Command {
    /// The lock file that this writes again even when nothing in it changes, as `npm install` does
    /// when it adds no package.
    pub fn rewritten_lock(&self) -> Option<PathBuf> {
        let (program, rest) = plain_words(self)?;
        (program == "npm" && matches!(rest[..], ["install" | "i"]))
            .then(|| self.cwd.join("package-lock.json"))
    }

    /// The registries of the known installs among the commands of a shell text.
    pub fn registries_among(&self) -> impl Iterator<Item = &'static str> {
        let parts = self.shell_text().unwrap_or_default().split([';', '&', '|', '\n']);
        parts.filter_map(|part| registry_of(&Self::shell(part, &self.cwd)))
    }
}

/// Reads the `source` of a `dependency_hydration`.
pub(super) fn read(keys: &Fields, scope: &Scope, body: &mut Body) {
    let kind = keys.get("kind").required().word(&[
        "node_package_manager",
        "cargo",
        "go_modules",
        "uv",
        "poetry",
        "maven",
        "gradle",
        "composer",
        "bundler",
        "dotnet_restore",
        "helm",
        "docker_compose",
    ]);
    let mut line = Line { keys, words: Vec::new() };
    let cwd = scope.cwd(keys.get("cwd"));
    refuse(&mut body.unsupported, keys.get("compose"), "compose");
    let registry = match kind.unwrap_or_default() {
        "node_package_manager" => {
            let own = ["pnpm", "yarn", "bun"]
                .into_iter()
                .find(|own| keys.get("manager").text() == Some(own));
            line.node().uses(own.unwrap_or("npm"))
        }
        "cargo" => line.add(&["cargo", "fetch"]).uses("cargo"),
        "go_modules" => line.add(&["go", "mod", "download"]).uses("go"),
        "uv" => line.uv().uses("uv"),
        "poetry" => line.poetry().uses("pip"),
        "maven" => line.maven().uses("maven"),
        "gradle" => line.wrapper("./gradlew", "gradle").add(&["dependencies"]).uses("gradle"),
        "composer" => line.add(&["composer", "install"]).uses("composer"),
        "dotnet_restore" => line.dotnet().uses("nuget"),
        "bundler" => {
            if let Some(path) = keys.get("path").text() {
                let words = ["bundle", "config", "set", "--local", "path", path];
                body.commands.push(Command::new(words, &cwd));
            }
            line.add(&["bundle", "install"]).uses("gem")
        }
        "helm" => {
            // Each chart names its own repository.
            body.hosts.push(keys.item().locate(Destination::new(Target::Public, None)));
            line.add(&["helm", "dependency", "build"]);
            None
        }
        _ => return body.refuse_whole(keys, kind),
    };
    let source = keys.item();
    let indexes = ["indexes", "sources"].into_iter().flat_map(|key| source.peek(key).items());
    indexes.chain([source.peek("default_index")]).for_each(|url| body.downloads_from(url));
    body.registries.extend(registry);
    body.commands.push(Command::new(line.words, &cwd));
}

/// A command line, built from the keys of a source.
struct Line<'a, 'k> {
    keys: &'k Fields<'a>,
    words: Vec<String>,
}

impl Line<'_, '_> {
    /// The registry, unless the source says that it works offline.
    fn uses(&self, registry: &'static str) -> Option<&'static str> {
        (!self.keys.item().peek("offline").is_true()).then_some(registry)
    }

    fn add(&mut self, words: &[&str]) -> &mut Self {
        self.words.extend(words.iter().map(|word| (*word).to_owned()));
        self
    }

    fn switch(&mut self, key: &'static str, flag: &str) -> &mut Self {
        if self.keys.get(key).is_true() { self.add(&[flag]) } else { self }
    }

    fn option(&mut self, key: &'static str, flag: &str) -> &mut Self {
        self.repeat(flag, self.keys.get(key).string())
    }

    fn repeat(&mut self, flag: &str, values: impl IntoIterator<Item = String>) -> &mut Self {
        self.words.extend(values.into_iter().flat_map(|value| [flag.to_owned(), value]));
        self
    }

    fn wrapper(&mut self, wrapper: &str, program: &str) -> &mut Self {
        self.add(&[if self.keys.get("wrapper").is_true() { wrapper } else { program }])
    }

    fn node(&mut self) -> &mut Self {
        let manager = self.keys.get("manager").required().word(&["npm", "pnpm", "yarn", "bun"]);
        let ci = self.keys.get("mode").word(&["install", "ci"]) == Some("ci");
        let frozen = self.keys.get("frozen_lockfile").is_true() || ci;
        self.keys.accept(&["yarn_release"]);
        self.add(manager.as_slice()).option("filter", "--filter");
        self.add(match (manager, frozen) {
            (Some("npm"), true) => &["ci"],
            (Some("yarn"), true) => &["install", "--immutable"],
            (_, true) => &["install", "--frozen-lockfile"],
            (_, false) => &["install"],
        });
        self.switch("force", "--force").switch("inline_builds", "--inline-builds")
    }

    fn uv(&mut self) -> &mut Self {
        let modes = ["sync", "pip_requirements", "pip_local_project"];
        match self.keys.get("mode").word(&modes) {
            None | Some("sync") => self.add(&["uv", "sync"]),
            Some(_) => self.add(&["uv", "pip", "install"]),
        };
        self.option("requirements_file", "-r");
        self.keys.get("local_project").optional_fields(|project| {
            project.accept(&["lockfile"]);
            let path = project.get("path").required().text().unwrap_or_default();
            let groups = project.get("groups").strings();
            self.repeat(
                "--group",
                groups.iter().map(|name| format!("{path}/pyproject.toml:{name}")),
            );
            self.add(project.get("editable").is_true().then_some("-e").as_slice());
            let path = if path.starts_with(['.', '/']) { path.into() } else { format!("./{path}") };
            self.words.push(match project.get("extras").strings().join(",") {
                extras if extras.is_empty() => path,
                extras => format!("{path}[{extras}]"),
            });
        });
        self.option("default_index", "--default-index").switch("offline", "--offline");
        self.repeat("--index", self.keys.get("indexes").strings())
    }

    fn poetry(&mut self) -> &mut Self {
        let flag = self.keys.get("group_mode").choice(&[("with", "--with"), ("only", "--only")]);
        let groups = self.keys.get("groups").strings();
        self.add(&["poetry", "install"]).repeat(flag.unwrap_or("--with"), groups);
        self.switch("no_root", "--no-root")
    }

    fn maven(&mut self) -> &mut Self {
        let goals = [("resolve", "dependency:resolve"), ("go_offline", "dependency:go-offline")];
        let goal = self.keys.get("mode").choice(&goals).unwrap_or(goals[0].1);
        self.wrapper("./mvnw", "mvn").add(&["-q"]).switch("skip_tests", "-DskipTests").add(&[goal])
    }

    fn dotnet(&mut self) -> &mut Self {
        self.add(&["dotnet", "restore"]).option("config_file", "--configfile");
        self.repeat("--source", self.keys.get("sources").strings())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_install_is_known() {
        let registry = |text| registry_of(&Command::shell(text, "".as_ref()));
        assert_eq!(registry("npm ci --ignore-scripts\n"), Some("npm"));
        assert_eq!(registry("yarn --frozen-lockfile"), Some("yarn"));
        assert_eq!(registry(".venv/bin/python3.12 -m pip install -e '.[dev]'"), Some("pip"));
        assert_eq!(registry("./mvnw -q -DskipTests dependency:go-offline"), Some("maven"));
        for text in ["npm ci && npm test", "npm test", "yarn test", "cargo build", "npm ci\nls"] {
            assert_eq!(registry(text), None, "{text}");
        }
    }
}
