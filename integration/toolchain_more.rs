//! Ruby, PHP, .NET, Bun, Deno, Yarn's Plug'n'Play, version managers and the stores of other tools.

use crate::harness::{Fixture, Run, RunResult, User, both_backends, is_root};
use crate::mirror::Mirror;
use crate::toolchain_others::npm_mirror;

/// `.ci/setup` installs them.
pub const TOOLS: &str = "/opt/pinfold-test-tools";

/// The site's commands, with one more directory at the front of `PATH`.
struct With<'a>(&'a Fixture, String);

impl<'a> With<'a> {
    fn path(site: &'a Fixture, dir: impl std::fmt::Display) -> Self {
        Self(site, format!("{dir}:/usr/local/bin:/usr/bin:/bin"))
    }

    fn run(&self, args: &[&str]) -> RunResult {
        self.0.pinfold(args).env("PATH", &self.1).ran()
    }

    fn confined(&self, script: &str) -> RunResult {
        self.run(&["exec", "--", "sh", "-c", script])
    }

    fn unconfined(&self, script: &str) -> RunResult {
        self.0.command("sh").args(["-c", script]).env("PATH", &self.1).ran()
    }
}

#[test]
fn ruby_finds_the_users_gems_and_bundler_installs_from_the_mirror() {
    both_backends(|site| {
        let mirror = Mirror::new(site);
        let script = r#"mkdir lib $M/gems; for n in rake greeting mine; do
            echo "puts 'hello from $n'" > lib/$n.rb
            echo "Gem::Specification.new('$n', '99') { |s| s.summary = s.author = 'x'; s.files = ['lib/$n.rb'] }" > $n.gemspec
            gem build -q $n.gemspec -o $M/gems/$n-99.gem; done
            gem install -N --local --user-install $M/gems/mine-99.gem; gem generate_index -q -d $M
            printf ':sources:\n- %s/\n:rubygems_api_key: SECRET\n' $URL > ~/.gemrc; mkdir ~/.bundle
            printf -- '---\nBUNDLE_MIRROR__ALL: "%s/"\nBUNDLE_GEMS__TEST: "me:SECRET"\n' $URL > ~/.bundle/config"#;
        mirror.publish(site, script);
        site.confined("ruby -rmine -e 0").succeeded().prints("hello from mine\n");
        let places = "ruby -e 'p Gem.path.count { |dir| Dir.children(dir) rescue false }'";
        site.confined(places).prints(&site.unconfined(places).stdout);
        site.file("Gemfile", "source 'https://gems.test'\ngem 'greeting'");
        let test =
            "cat ~/.gemrc ~/.bundle/config; bundle exec ruby -rgreeting -e 0 && ruby -rmine -e 0";
        site.confined("gem sources --list").says(&mirror.url).never_says("https:");
        site.setup_and_test("gem", "bundle install", test);
        site.run(&["run", "setup"]).succeeded().never_says("trial download");
        site.run(&["run", "test"]).succeeded().says("from greeting").never_says("SECRET");
        site.unconfined("ruby -rgreeting -e 0").task_failed();
    });
}

#[test]
fn composer_installs_from_the_mirror_without_the_users_tokens() {
    both_backends(|site| {
        let script = r#"echo '<?php echo "hello";' > hello.php; tar cf $M/code.tar hello.php; mkdir -p ~/.config/composer
            one() { printf '"%s":{"1.0.0":{"name":"%s","version":"1.0.0","dist":{"type":"tar","url":"%s/code.tar"}}}' $1 $1 $URL; }
            echo "{\"packages\":{$(one psr/container),$(one acme/greeting)}}" > $M/packages.json
            printf '{"config":{"secure-http":false,"github-oauth":{"github.com":"SECRET"}},
              "repositories":{"packagist":{"type":"composer","url":"%s"}}}' $URL > ~/.config/composer/config.json"#;
        Mirror::new(site).publish(site, script);
        site.file("composer.json", r#"{"require": {"acme/greeting": "1.0.0"}}"#);
        let test = "cat ~/.config/composer/config.json; php vendor/acme/greeting/hello.php";
        site.setup_and_test("composer", "composer install -n", test);
        site.run(&["run", "setup"]).succeeded();
        site.run(&["run", "test"]).succeeded().says("hello").never_says("SECRET");
    });
}

#[test]
fn a_projects_own_logins_for_bundler_and_composer_stay_outside() {
    both_backends(|site| {
        let bundler = "---\nBUNDLE_PATH: \"vendor/own\"\nBUNDLE_GEMS__TEST: \"me:SECRET\"\n\
                       BUNDLE_HTTPS://GEMS__TEST/: \"SECRET\"\nBUNDLE_BUILD__PG: \"--with-x\"\n";
        let composer = r#"{"bearer": {"a.test": "SECRET"},
            "http-basic": {"a.test": {"username": "me", "password": "SECRET"}}}"#;
        site.file(".bundle/config", bundler).file("auth.json", composer);
        site.confined("cat auth.json").says("SECRET");
        site.file("Gemfile", "").file("composer.json", "{}");
        let script =
            "cat .bundle/config auth.json && bundle config path && composer config vendor-dir";
        let ran = site.confined(script).succeeded().never_says("SECRET");
        ran.says("local app").says("vendor/own").says("--with-x");
        assert_eq!(site.read(".bundle/config"), bundler);
    });
}

#[test]
fn dotnet_uses_the_hosts_packages_and_restores_from_the_mirror() {
    both_backends(|site| {
        let script = r#"for p in Newtonsoft.Json:13.0.3 first:1.0.0 second:1.0.0; do
            n=${p%:*} v=${p#*:}; l=$(echo $n | tr A-Z a-z); mkdir -p $M/$l/$v
            echo "<package><metadata><id>$n</id><version>$v</version><authors>a</authors><description>d</description></metadata></package>" > $n.nuspec
            python3 -m zipfile -c $M/$l/$v/$l.$v.nupkg $n.nuspec; echo "{\"versions\":[\"$v\"]}" > $M/$l/index.json; done
            echo "{\"version\":\"3.0.0\",\"resources\":[{\"@id\":\"$URL/\",\"@type\":\"PackageBaseAddress/3.0.0\"}]}" > $M/index.json
            mkdir -p ~/.nuget/NuGet; echo "<configuration><packageSources><clear/>
              <add key='own' value='$URL/index.json' allowInsecureConnections='true'/></packageSources>
              <config><add key='http_proxy.password' value='SECRET'/></config>
              <apikeys><add key='$URL' value='SECRET'/></apikeys></configuration>" > ~/.nuget/NuGet/NuGet.Config"#;
        Mirror::new(site).publish(site, script);
        let dotnet = With::path(site, format!("{TOOLS}/conda/lib/dotnet"));
        // A first run would take locks in the host's /tmp, and start work that needs the network.
        site.file(site.home.join(".local/share/NuGet/Migrations/1"), "");
        let alone = "export TMPDIR=${HOME%/*}/outside DOTNET_NOLOGO=1 DOTNET_CLI_TELEMETRY_OPTOUT=1 \
            DOTNET_GENERATE_ASPNET_CERTIFICATE=false DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK=1 \
            DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1";
        let on_host = |script: &str| dotnet.unconfined(&format!("{alone}; {script}")).succeeded();
        let version = on_host("dotnet --version | cut -d. -f1,2").stdout;
        let needs = |name: &str| {
            let framework = format!("<TargetFramework>net{}</TargetFramework>", version.trim());
            let package = format!("<PackageReference Include='{name}' Version='1.0.0'/>");
            let groups = format!(
                "<PropertyGroup>{framework}</PropertyGroup><ItemGroup>{package}</ItemGroup>"
            );
            site.file("a.csproj", format!("<Project Sdk='Microsoft.NET.Sdk'>{groups}</Project>"));
        };
        needs("first");
        on_host("dotnet restore --disable-build-servers");
        let before = site.fingerprint(".nuget/packages");
        let test = "cat ~/.nuget/NuGet/NuGet.Config; dotnet build --no-restore";
        site.setup_and_test("nuget", "dotnet restore", test);
        dotnet.run(&["run", "test"]).succeeded().never_says("SECRET");
        needs("second");
        dotnet.run(&["run", "setup"]).succeeded();
        dotnet.run(&["run", "test"]).succeeded();
        assert_eq!(site.fingerprint(".nuget/packages"), before);
    });
}

#[test]
fn bun_and_deno_install_from_the_mirror() {
    both_backends(|site| {
        let mirror = npm_mirror(site);
        let deno = With::path(site, format!("{TOOLS}/conda/bin"));
        std::fs::remove_file(site.path("package.json")).unwrap();
        site.file("deno.json", "{}").file("a.js", "import 'npm:greeting'");
        site.file("b.js", "import 'npm:is-number'");
        let npmrc = site.home.join(".npmrc");
        deno.unconfined("deno cache --no-lock a.js").succeeded();
        site.setup_and_test(
            "deno",
            "deno cache --no-lock b.js",
            "deno run --no-lock --cached-only a.js",
        );
        deno.run(&["run", "test"]).succeeded().says("from greeting");
        deno.run(&["run", "setup"]).succeeded();
        let both = "for f in a b; do deno run --no-lock --cached-only $f.js; done";
        deno.confined(both).succeeded().says("from greeting").says("from is-number");

        let bun = With::path(site, "/opt/pinfold-test-clients/bin");
        let settings =
            format!("[install]\nregistry = {{url = '{}', token = 'SECRET'}}", mirror.url);
        site.file(site.home.join(".bunfig.toml"), settings);
        std::fs::remove_file(npmrc).unwrap();
        site.file("package.json", r#"{"dependencies": {"greeting": "1"}}"#);
        site.setup_and_test(
            "bun",
            "bun install",
            "cat ~/.bunfig.toml; bun -e 'require(`greeting`)'",
        );
        bun.run(&["run", "setup"]).succeeded();
        bun.run(&["run", "test"]).succeeded().says("from greeting").never_says("SECRET");
    });
}

#[test]
fn what_yarn_installs_for_plug_and_play_loads_inside_and_on_the_host() {
    both_backends(|site| {
        let mirror = npm_mirror(site);
        let settings = format!(
            "npmRegistryServer: '{}'\nnpmAuthToken: SECRET\nunsafeHttpWhitelist: [127.0.0.1]\nnpmMinimalAgeGate: 0\nenableTelemetry: false",
            mirror.url
        );
        site.file(site.home.join(".yarnrc.yml"), settings).file("yarn.lock", "");
        let yarn = With::path(site, format!("{TOOLS}/npm/node_modules/.bin"));
        site.setup_and_test("yarn", "yarn install", "yarn test");
        yarn.run(&["run", "setup"]).succeeded();
        yarn.run(&["run", "test"]).succeeded().says("from greeting");
        site.run(&["cache", "clear"]).succeeded();
        yarn.unconfined("yarn test").succeeded().says("from greeting");

        site.file(".yarnrc.yml", "nodeLinker: node-modules\r\n")
            .unconfined("rm -r .yarn")
            .succeeded();
        yarn.run(&["run", "setup"]).succeeded();
        assert!(site.has("node_modules/greeting") && !site.has(".yarn/cache"));
    });
}

#[test]
fn pnpms_newer_settings_and_switches_in_variables_come_through() {
    let site = Fixture::new();
    let settings = "registry: https://m.test/\nminimumReleaseAge: 10080\nminimumReleaseAgeExclude: [own]\n\
                    _auth: {'https://m.test/': {authToken: SECRET}}";
    site.file(site.home.join(".config/pnpm/config.yaml"), settings).file("package.json", "{}");
    let variables =
        [("npm_config_ignore_scripts", "true"), ("UV_TOKEN", "1234"), ("PIP_X", "SECRET")];
    let mut command = site.pinfold(&["exec", "--", "sh", "-c", "cat ~/.config/pnpm/*; env"]);
    let ran = command.envs(variables).ran().succeeded().never_says("SECRET").never_says("UV_TOKEN");
    ran.says("m.test").says("10080").says("- own").says("npm_config_ignore_scripts=true");
}

#[test]
fn mise_picks_the_version_that_it_picks_outside_or_the_run_says_why_not() {
    both_backends(|site| {
        let data = site.home.join(".local/share/mise");
        for version in ["1.0.0", "2.0.0", "3.0.0"] {
            site.file(
                data.join("installs/jq").join(version).join("jq"),
                format!("#!/bin/sh\necho {version}"),
            );
        }
        site.link(site.home.join("bin/mise"), format!("{TOOLS}/conda/bin/mise"));
        let mise =
            With::path(site, format!("{}/shims:{}/bin", data.display(), site.home.display()));
        let project = site.home.join("work/project");
        let same = |version: &str| {
            let start = format!("export MISE_OFFLINE=1; cd {}", project.display());
            let bare =
                format!("{start}; chmod -R +x ~/.local/share; mise trust -qa; mise reshim; jq");
            mise.unconfined(&bare).succeeded().prints(version);
            mise.unconfined(&format!("{start}; {} exec -- jq", crate::harness::binary().display()))
        };
        let global = "[tools]\njq = 'latest'\n[env]\nKEY = 'SECRET'";
        site.dir(&project).file(site.home.join(".config/mise/config.toml"), global);
        same("3.0.0\n").succeeded().prints("3.0.0\n");
        mise.confined("cat ~/.config/mise/config.toml").says("latest").never_says("SECRET");
        site.file(site.home.join("work/.tool-versions"), "jq 2.0.0");
        same("2.0.0\n").succeeded().prints("2.0.0\n");
        site.file(project.join("mise.toml"), "[tools]\njq = '1.0.0'\n[env]\nMODE = 'dev'");
        same("1.0.0\n").succeeded().prints("1.0.0\n");
        site.file(project.join("mise.local.toml"), "[tools]\njq = '2.0.0'");
        same("2.0.0\n").says("mise.local.toml was left out");
    });
}

#[test]
fn settings_above_the_workspace_count_without_their_credentials() {
    both_backends(|site| {
        let above = site.workspace.parent().unwrap();
        let settings = "[build]\njobs = 3\n[registry]\ntoken = 'SECRET'";
        site.file(above.join(".cargo/config.toml"), settings).file("Cargo.toml", "");
        site.file(above.join("rust-toolchain"), "nightly").file(site.outside.join("key"), "SECRET");
        site.link(above.join("rust-toolchain.toml"), site.outside.join("key"));
        let script = "cat ../.cargo/config.toml ../rust-toolchain ../rust-toolchain.toml";
        site.unconfined(script).says("SECRET");
        site.confined(script).says("jobs = 3").says("nightly").never_says("SECRET");
    });
}

#[test]
fn pre_commit_runs_the_hooks_that_the_host_fetched_and_shows_no_stashed_change() {
    both_backends(|site| {
        let hook = "- {id: a, name: a, entry: ./say, language: script, verbose: true}";
        let hooks = site.outside.join("hooks");
        site.file(hooks.join(".pre-commit-hooks.yaml"), hook)
            .file(hooks.join("say"), "#!/bin/sh\necho hooked");
        let config = format!("repos: [{{repo: {}, rev: v1, hooks: [{{id: a}}]}}]", hooks.display());
        site.file(".pre-commit-config.yaml", config).file("a", "1");
        let tool = With::path(site, format!("{TOOLS}/python/bin"));
        let prepare = "set -e; git config --global user.name a; git config --global user.email a@a.test
            save() { git init -q; git add -A; git commit -qm a; }
            (cd ../outside/hooks; chmod +x say; save; git tag v1); save; pre-commit install --install-hooks
            rm -rf ../outside/hooks; echo SECRET > ~/.cache/pre-commit/patch1-1";
        tool.unconfined(prepare).succeeded();
        let before = site.fingerprint(".cache/pre-commit");
        site.file("a", "unstaged").file("b", "new");
        let commit = ["exec", "--git", "commit", "--", "sh", "-c", "git add b && git commit -m b"];
        tool.run(&commit).succeeded().says("hooked");
        assert_eq!(
            (site.read("a"), site.fingerprint(".cache/pre-commit")),
            ("unstaged".into(), before)
        );
        let stashed = format!(
            "cat {}/.cache/pre-commit/patch1-1 /run/pinfold/*/*/*/patch1-1",
            site.home.display()
        );
        tool.confined(&stashed).task_failed().never_says("SECRET");
    });
}

#[test]
fn the_browsers_of_test_tools_are_there_with_and_without_a_network() {
    both_backends(|site| {
        let stores = [
            "ms-playwright/chromium-1/x",
            "puppeteer/chrome/linux-1/x",
            "Cypress/1/Cypress/x",
            "selenium/chrome/linux64/1/x",
        ];
        stores.iter().for_each(|file| _ = site.file(site.home.join(".cache").join(file), "b"));
        let script = format!("cd ~/.cache && cat {}", stores.join(" "));
        site.file("requirements.txt", "").confined(&script).succeeded().prints("bbbb");
        site.run(&["exec", "--net", "public", "--", "sh", "-c", &script])
            .succeeded()
            .prints("bbbb");
    });
}

#[test]
fn a_registry_whose_trial_download_fails_says_so() {
    let site = Fixture::new();
    let mirror = npm_mirror(&site);
    site.setup_and_test("npm", "true", "true");
    site.run(&["run", "setup"]).succeeded().never_says("trial download");
    std::fs::remove_file(mirror.dir.join("is-number")).unwrap();
    site.unconfined("echo fund=false >> ~/.npmrc").succeeded();
    let [first, second] = [(); 2].map(|()| {
        site.run(&["run", "setup"]).succeeded().says("`registry:npm` stands only for localhost:");
        mirror.asked("GET /is-number ")
    });
    assert_eq!(first, second);
}

#[test]
fn an_install_is_told_of_each_setting_that_it_does_not_get() {
    let site = Fixture::new();
    npm_mirror(&site);
    site.setup_and_test("npm", "true", "true");
    site.run(&["run", "setup"]).succeeded().never_says("left out");
    site.unconfined("printf 'tag-prefix-x=SECRET\\ncache=/c\\n' >> ~/.npmrc").succeeded();
    let variables = ["npm_config_otp_token", "npm_config_cache", "NODE_OPTIONS", "PIP_CONSTRAINT"];
    let run = |task| site.pinfold(&["run", task]).envs(variables.map(|it| (it, "SECRET"))).ran();
    let told = run("setup").succeeded().never_says("SECRET");
    told.says("harmless: tag-prefix-x in ").says("harmless: NODE_OPTIONS;");
    run("test").succeeded().never_says("left out");
}

#[test]
fn uv_keeps_the_users_pinned_python_and_settings_from_above() {
    both_backends(|site| {
        site.file(site.home.join(".config/uv/.python-version"), "3.9\n").file("pyproject.toml", "");
        site.file(site.workspace.parent().unwrap().join("uv.toml"), "resolution = 'lowest'");
        let script =
            "uv python pin --global; uv lock --show-settings | grep -i 'resolution: Lowest'";
        let bare = site.unconfined(script).succeeded().says("3.9");
        site.confined(script).succeeded().prints(&bare.stdout);
    });
}

#[test]
fn downloads_last_when_root_runs_in_another_users_workspace() {
    if !is_root() {
        return;
    }
    crate::filter::without_namespaces(|| {
        let site = Fixture::of(User::Root);
        site.file("Cargo.toml", "").unconfined("chmod 700 ~; chown -R 23456:23456 .").succeeded();
        let file = "~/.cargo/registry/src/kept";
        site.confined(&format!("id -u > {file}")).succeeded();
        site.confined(&format!("cat {file}")).succeeded().prints("23456\n");
        site.run(&["cache"]).succeeded().says(&site.workspace.display().to_string());
        site.run(&["cache", "clear"]).succeeded();
        site.confined(&format!("cat {file}")).task_failed();
        site.run(&["cache", "clear"]).succeeded();
    });
}
