//! Cargo through rustup, and through it the caches that every toolchain shares.

use std::process::{Command, Stdio};

use crate::filter::without_namespaces;
use crate::harness::{
    Fixture, Run, RunResult, User, each_backend, each_user, is_root, lacks_namespaces,
};
use crate::mirror::Mirror;

/// A home with rustup, whose Cargo uses a mirror, and a crate that depends on `first`.
pub struct Rust<'a> {
    site: &'a Fixture,
    mirror: Mirror,
}

pub fn install_toolchain(site: &Fixture) {
    // The caller's own toolchain may be closed to the site's user.
    let install = "set -e; root=$(rustc --print sysroot); to=$0/.rustup/toolchains/fixture
            take() { cp -RLl \"$@\" 2>/dev/null || cp -RLn \"$@\"; }
            mkdir -p $to $0/.cargo/bin; take $root/bin $root/lib $to; take $(command -v rustup) $0/.cargo/bin
            for tool in cargo rustc rustdoc; do ln -s rustup $0/.cargo/bin/$tool; done";
    let settings = "version = \"12\"\ndefault_toolchain = \"fixture\"\n";
    site.file(site.home.join(".rustup/settings.toml"), settings).dir(site.home.join(".cargo"));
    Command::new("sh").args(["-c", install]).arg(&site.home).ran().succeeded();
}

impl<'a> Rust<'a> {
    pub fn new(site: &'a Fixture) -> Self {
        install_toolchain(site);
        let mirror = Mirror::new(site);
        let url = &mirror.url;
        site.file(mirror.dir.join("config.json"), format!("{{\"dl\": \"{url}/dl\"}}"));
        let config = format!(
            "[source.crates-io]\nreplace-with = 'm'\n[registries.m]\nindex = 'sparse+{url}/'\ntoken = 'SECRET'"
        );
        site.file(site.home.join(".cargo/config.toml"), config);
        site.file(site.home.join(".cargo/credentials.toml"), "[registry]\ntoken = 'SECRET'");
        let rust = Self { site, mirror };
        rust.publish("itoa", "1.0.0");
        rust.publish("first", "1.0.0");
        rust.depend("", "first = '1'", "first::VERSION");
        rust
    }

    fn publish(&self, name: &str, version: &str) {
        let script = format!(
            r#"n={name} v={version}; index=$M/{}/{}; mkdir -p $n-$v/src $M/dl/$n/$v $index
            printf '[package]\nname="%s"\nversion="%s"' $n $v > $n-$v/Cargo.toml
            echo "pub const VERSION: &str = \"$n $v\";" > $n-$v/src/lib.rs
            tar czf $M/dl/$n/$v/download $n-$v; sum=$(sha256sum < $M/dl/$n/$v/download | cut -c-64)
            printf '{{"name":"%s","vers":"%s","deps":[],"features":{{}},"cksum":"%s"}}\n' $n $v $sum >> $index/$n"#,
            &name[..2],
            &name[2..4]
        );
        self.mirror.publish(self.site, &script);
    }

    fn depend(&self, dir: &str, dependencies: &str, printed: &str) {
        let manifest =
            format!("[package]\nname = 'app'\nedition = '2021'\n[dependencies]\n{dependencies}");
        let main = format!(
            "fn main() {{ println!(\"{{:?}}\", {printed}) }}\n#[test] fn runs() {{ main() }}"
        );
        self.site
            .file(format!("{dir}Cargo.toml"), manifest)
            .file(format!("{dir}src/main.rs"), main);
    }

    pub fn with_rustup(&self, mut command: Command) -> Command {
        command.env("PATH", format!("{}/.cargo/bin:/usr/bin:/bin", self.site.home.display()));
        // Without namespaces home is made here, at a path that other tests would otherwise shift.
        command.env("TMPDIR", &self.site.outside);
        command
    }

    pub fn on_host(&self, script: &str) -> RunResult {
        self.with_rustup(self.site.command("sh")).args(["-c", script]).ran().succeeded()
    }

    fn run(&self, args: &[&str]) -> RunResult {
        self.with_rustup(self.site.pinfold(args)).ran()
    }

    fn confined(&self, script: &str) -> RunResult {
        self.run(&["exec", "--", "sh", "-c", script])
    }
}

#[test]
fn a_first_offline_test_uses_what_the_host_fetched_and_changes_none_of_it() {
    each_user(|site| {
        let rust = Rust::new(site);
        rust.on_host("cargo fetch; rm -r ~/.cargo/registry/src");
        let before = site.fingerprint(".cargo/registry .rustup/settings.toml");
        site.file("Makefile", "test:\n\tcargo test -- --nocapture\n");
        rust.confined("make test").succeeded().says("first 1.0.0");
        rust.confined("for f in ~/.cargo/registry/cache/*/*; do echo >> $f; done").task_failed();
        assert_eq!(site.fingerprint(".cargo/registry .rustup/settings.toml"), before);
        // Cargo records where the sources were, and only a mount gives them the host's path.
        if site.namespaces {
            rust.on_host("cargo test").never_says("Compiling");
        }
    });
}

#[test]
fn without_namespaces_a_clean_checkout_builds_once() {
    let test = |site: &Fixture| {
        let rust = Rust::new(site);
        rust.on_host("cargo fetch && git init -q");
        let before = site.fingerprint(".cargo/registry");
        rust.confined("cargo test -- --nocapture").succeeded().says("first 1.0.0");
        rust.confined("cargo test").succeeded().never_says("Compiling");
        // A task that may download gets a cache of its own, seeded from the host's.
        let fetching = ["exec", "--net", "public", "--", "cargo", "run", "--offline"];
        rust.run(&fetching).succeeded();
        rust.confined("rm -r target/* ~/.cargo/registry/src/*; cargo run").succeeded();
        assert_eq!(site.fingerprint(".cargo/registry"), before);
    };
    without_namespaces(|| each_user(test));
}

#[test]
fn a_crate_deep_in_the_workspace_builds_offline() {
    let site = Fixture::new();
    let rust = Rust::new(&site);
    rust.on_host("mkdir -p a/b/c && mv Cargo.toml src a/b/c && cd a/b/c && cargo fetch");
    rust.confined("cd a/b/c && cargo run").succeeded().says("first 1.0.0");
}

#[test]
fn downloads_persist_and_join_what_the_host_fetches_later() {
    each_backend(|site| {
        let rust = Rust::new(site);
        site.setup_and_test("cargo", "cargo fetch", "cargo run");
        rust.run(&["run", "test"]).task_failed();
        rust.run(&["run", "setup"]).succeeded();
        assert!(!site.has(site.home.join(".cargo/registry")));
        rust.run(&["run", "test"]).succeeded().says("first 1.0.0");

        // A newer version, which the workspace's own copy of the index does not list.
        rust.publish("first", "1.1.0");
        rust.publish("second", "1.0.0");
        rust.depend("", "first = '1.1'\nsecond = '1'", "[first::VERSION, second::VERSION]");
        rust.on_host("cargo fetch");
        let before = site.fingerprint(".cargo/registry");
        rust.run(&["run", "test"]).succeeded().says("first 1.1.0").says("second 1.0.0");
        rust.run(&["run", "setup"]).succeeded();
        assert_eq!(rust.mirror.asked("/dl/second"), 1);
        assert_eq!(site.fingerprint(".cargo/registry"), before);

        rust.on_host("rm -r ~/.cargo/registry");
        rust.run(&["run", "setup"]).succeeded();
        assert_eq!(rust.mirror.asked("/dl/second"), 2);
    });
}

#[test]
fn a_git_dependency_that_the_host_fetched_builds_offline() {
    let site = Fixture::new();
    let rust = Rust::new(&site);
    let source = site.outside.join("source").display().to_string();
    rust.on_host(&format!(
        "cargo new --lib {source} && cd {source} && git add . && git -c user.name=a -c user.email=a@b commit -m x"
    ));
    rust.depend("", &format!("source.git = 'file://{source}'"), "source::add(20, 22)");
    rust.on_host("cargo fetch");
    rust.confined("cargo run").succeeded().prints("42\n");
    site.setup_and_test("cargo", "rm -rf target ~/.cargo/git/checkouts/*; cargo run", "true");
    rust.run(&["run", "setup"]).succeeded().prints("42\n");
}

#[test]
fn a_moved_cargo_home_lends_its_crates_and_keeps_its_tokens() {
    each_user(|site| {
        let rust = Rust::new(site);
        let moved = site.outside.join("cargo");
        rust.on_host(&format!("cargo fetch && mv ~/.cargo {}", moved.display()));
        let script = "cargo run; cat ../outside/cargo/*.toml ~/.cargo/*.toml";
        let mut command = site.pinfold(&["exec", "--", "sh", "-c", script]);
        command
            .env("CARGO_HOME", &moved)
            .env("PATH", format!("{}/bin:/usr/bin:/bin", moved.display()));
        command.ran().says("first 1.0.0").says(&rust.mirror.url).never_says("SECRET");
    });
}

#[test]
fn concurrent_first_runs_all_build() {
    let site = Fixture::new();
    let rust = Rust::new(&site);
    rust.on_host("cargo fetch");
    let build = "cargo check --target-dir $(mktemp -d)";
    site.setup_and_test("cargo", build, build);
    let start = |task| {
        let mut command = rust.with_rustup(site.pinfold(&["run", task]));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for child in ["test", "setup", "test", "setup", "test", "setup"].map(start) {
        RunResult::from(child.wait_with_output().unwrap()).succeeded();
    }
}

#[test]
fn cargo_settings_come_through_and_credentials_and_planted_settings_do_not() {
    each_user(|site| {
        let rust = Rust::new(site);
        rust.on_host("cat ~/.cargo/*.toml").says("SECRET");
        rust.confined("cat ~/.cargo/*.toml").says(&rust.mirror.url).never_says("SECRET");
        rust.confined("echo '# planted' >> ~/.cargo/config.toml").succeeded();
        rust.confined("cat ~/.cargo/config.toml").succeeded().never_says("planted");
        rust.on_host("cat ~/.cargo/config.toml").never_says("planted");
    });
}

#[test]
fn seeding_follows_no_link_that_a_task_planted() {
    each_user(|site| {
        let rust = Rust::new(site);
        let victim = site.outside.join("victim");
        site.dir(&victim);
        rust.on_host("cargo fetch");
        let plant = format!(
            "cd ~/.cargo/registry; for d in cache/* index/*/.cache; do rm -r $d; ln -s {} $d; done",
            victim.display()
        );
        site.setup_and_test("cargo", &plant, "true");
        rust.run(&["run", "setup"]).succeeded();
        rust.depend("", "itoa = '1'", "0");
        rust.on_host("cargo fetch");
        rust.run(&["run", "test"]).succeeded();
        assert_eq!(victim.read_dir().unwrap().count(), 0);
    });
}

#[test]
fn root_gives_the_caches_to_the_owner_of_the_workspace() {
    if lacks_namespaces("only a mount leads the owner into root's cache folder") {
        return;
    }
    let site = Fixture::of(if is_root() { User::Root } else { User::Ordinary });
    let rust = Rust::new(&site);
    rust.on_host("cargo fetch; [ $(id -u) != 0 ] || chown -R 23456:23456 .");
    site.setup_and_test("cargo", "cargo fetch", "cargo run");
    rust.run(&["run", "test"]).succeeded().says("first 1.0.0");
    rust.depend("", "itoa = '1'", "itoa::VERSION");
    rust.run(&["run", "setup"]).succeeded();
    rust.run(&["run", "test"]).succeeded().says("itoa 1.0.0");
}

#[test]
fn root_fetches_and_builds_in_another_users_workspace_without_namespaces() {
    if !is_root() {
        return;
    }
    without_namespaces(|| {
        let site = Fixture::of(User::Root);
        let rust = Rust::new(&site);
        rust.run(&["init"]).succeeded();
        site.unconfined("mkdir -m 700 ~/.cache; chown -R 23456:23456 .").succeeded();
        rust.run(&["run", "test", "--agent"]).succeeded().says("1 passed");
        site.unconfined("stat -c %u Cargo.lock target").prints("23456\n23456\n");
        rust.run(&["cache", "clear"]).succeeded();
    });
}
