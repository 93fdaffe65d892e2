//! Each package manager against a private registry, with the login of the user's own settings.

use serde_json::json;

use super::site::{Site, TOKEN, as_one_user, everywhere};
use crate::harness::{Run, RunResult};
use crate::toolchain_rust::install_toolchain;

const SEARCH: &str = "python3 search.py";

/// Runs a script that fills the registry, `$M`, whose address is `$URL`, and writes the user's settings.
fn publish(site: &Site, script: &str) {
    let start =
        format!("M={}/www URL=https://api.test/r; cd $(mktemp -d)", site.files.outside.display());
    site.unconfined(&format!("{start}\n{script}\nrm -r $PWD")).succeeded();
    site.files.file("search.py", include_str!("search.py"));
}

fn contract(site: &Site, network: &str, secrets: &[&str], setup: &str, test: &str) {
    let setup = json!({"run": setup, "sandbox": {"network": [network], "secrets": secrets}});
    site.files.contract(&json!({"tasks": {"setup": setup, "test": {"run": test}}}).to_string());
    site.run(&["trust", "--yes"]).succeeded();
}

fn run(site: &Site, task: &str) -> RunResult {
    let path = format!("{}/.cargo/bin:/usr/local/bin:/usr/bin:/bin", site.files.home.display());
    site.pinfold(&["run", task]).env("PATH", path).ran().never_says(TOKEN)
}

/// `setup` must run the search, and `test` must print `hello`.
fn installs(site: &Site, tool: &str, setup: &str, test: &str) {
    let (network, login) = (format!("registry:{tool}"), format!("login@registry:{tool}"));
    contract(site, &network, &[], setup, test);
    run(site, "setup").task_failed().says(&format!("secrets: [\"{login}\"]"));
    contract(site, &network, &[&login], setup, test);
    site.seen();
    let ran = run(site, "setup").succeeded().never_says("FOUND").never_says("PUBLISHED");
    ran.says("upload answered 403").says(&format!("publish:{tool}"));
    let asked = site.asked();
    assert!(
        !asked.is_empty() && asked.iter().all(|it| it.ends_with('!') && !it.contains("stolen")),
        "{asked:?}"
    );
    run(site, "test").succeeded().says("hello");
    assert_eq!(site.asked(), [""; 0]);
}

/// `@acme/greeting`, whose install script is the search.
fn npm_registry(site: &Site, settings: &str) {
    let script = r#"mkdir -p package $M/@acme; echo 'console.log("hello")' > package/index.js
        fields='"name":"@acme/greeting","version":"1.0.0","scripts":{"postinstall":"cd $INIT_CWD && python3 search.py > searched"}'
        echo "{$fields}" > package/package.json; tar czf $M/greeting.tgz package
        printf '{"name":"@acme/greeting","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{%s,"hasInstallScript":true,
            "dist":{"tarball":"%s","integrity":"sha512-%s","shasum":"%.40s"}}}}' "$fields" $URL/greeting.tgz \
            $(openssl sha512 -binary $M/greeting.tgz | base64 -w0) "$(sha1sum $M/greeting.tgz)" > $M/@acme/greeting
        printf 'registry "%s/"\ndisable-self-update-check true\n' $URL > ~/.yarnrc"#;
    publish(
        site,
        &format!(
            "{script}\nprintf \"update-notifier=false\\nregistry=$URL/\\n{settings}\\n\" > ~/.npmrc"
        ),
    );
    let package = json!({"name": "app", "version": "1.0.0", "dependencies": {"@acme/greeting": "1"}, "pnpm": {"onlyBuiltDependencies": ["@acme/greeting"]}});
    site.files.file("package.json", package.to_string());
}

fn node_installs(site: &Site, tool: &str, settings: &str) {
    npm_registry(site, settings);
    let test = format!(
        "rm -r node_modules && {tool} install --offline --ignore-scripts && node -r @acme/greeting -e 0"
    );
    installs(site, tool, &format!("{tool} install && cat searched"), &test);
}

#[test]
fn npm_with_a_token() {
    everywhere(|site| node_installs(site, "npm", "//api.test/r/:_authToken=$TOKEN"));
}

#[test]
fn pnpm_with_a_user_and_password() {
    as_one_user(|site| {
        node_installs(
            site,
            "pnpm",
            "//api.test/r/:username=me\\n//api.test/r/:_password=$(printf $TOKEN | base64)",
        )
    });
}

#[test]
fn yarn_with_a_token_in_a_variable() {
    as_one_user(|site| node_installs(site, "yarn", "//api.test/r/:_authToken=\\${TOKEN}"));
}

#[test]
fn a_cafile_in_the_settings_serves_the_relay_and_the_task() {
    as_one_user(|site| {
        npm_registry(site, "//api.test/r/:_authToken=$TOKEN\\ncafile=$SSL_CERT_FILE");
        let flags = ["exec", "--net", "registry:npm", "--secret", "login@registry:npm", "--"];
        let mut view = site.pinfold(&flags);
        view.args(["npm", "view", "@acme/greeting", "version"])
            .env_remove("SSL_CERT_FILE")
            .ran()
            .prints("1.0.0\n");
    });
}

#[test]
fn the_search_finds_a_token_that_is_there() {
    as_one_user(|site| {
        npm_registry(site, "//api.test/r/:_authToken=$TOKEN");
        let flags = ["--env", "TOKEN", "--read", "~/.npmrc", "--net", "api.test"];
        site.exec(&flags, SEARCH).says("home/.npmrc").says("/environ").says("FOUND in the memory");
    });
}

#[test]
fn npm_audits_and_publishes_only_with_publish() {
    as_one_user(|site| {
        npm_registry(site, "//api.test/r/:_authToken=$TOKEN");
        let login = ["--secret", "login@registry:npm"];
        site.exec(
            &[&login[..], &["--net", "registry:npm"]].concat(),
            "npm install --ignore-scripts; npm publish",
        )
        .task_failed()
        .says("`registry:npm` only downloads")
        .says("--net publish:npm");
        let asked = site.asked();
        assert!(
            asked.contains(&"GET /r/@acme%2fgreeting!".into())
                && asked.contains(&"POST /r/-/npm/v1/security/advisories/bulk!".into()),
            "{asked:?}"
        );
        assert!(!asked.iter().any(|it| it.starts_with("PUT")));
        // The host by its name lets anything through, but not with this login.
        site.exec(&[&login[..], &["--net", "api.test"]].concat(), "npm publish")
            .task_failed()
            .says("only downloads");
        site.exec(&[&login[..], &["--net", "publish:npm"]].concat(), "npm publish").succeeded();
        assert_eq!(
            Vec::from_iter(site.asked().into_iter().filter(|it| it.starts_with("PUT"))),
            ["PUT /r/app!"]
        );

        site.files.policy("allow: [{secrets: ['login@registry:npm']}]");
        for (network, code) in [("registry:npm", 0), ("publish:npm", 77)] {
            site.files.contract(&format!("tasks: {{t: {{run: 'true', sandbox: {{network: ['{network}'], secrets: ['login@registry:npm']}}}}}}"));
            site.run(&["run", "t"]).exits(code);
        }
    });
}

/// `greeting`, for an index whose address ends the script.
fn python_registry(site: &Site, settings: &str) {
    let script = r#"info=greeting-1.0.dist-info; wheel=greeting-1.0-py3-none-any.whl; mkdir -p $info $M/simple/greeting ~/.config/pip ~/.config/uv
        echo 'print("hello")' > greeting.py; printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' > $info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL; : > $info/RECORD
        python3 -m zipfile -c $M/$wheel greeting.py $info; echo "<a href='../../$wheel'>$wheel</a>" > $M/simple/greeting/index.html"#;
    publish(site, &format!("{script}\n{settings}"));
}

fn pip_installs(site: &Site, index: &str) {
    python_registry(
        site,
        &format!(
            "printf '[global]\\nbreak-system-packages = true\\nindex-url = %s\\n' {index} > ~/.config/pip/pip.conf"
        ),
    );
}

#[test]
fn pip_with_a_password_in_its_url() {
    as_one_user(|site| {
        pip_installs(site, "https://me:$TOKEN@api.test/r/simple");
        installs(
            site,
            "pip",
            &format!("pip install --no-input greeting && {SEARCH}"),
            "python3 -m greeting",
        );
    });
}

#[test]
fn pip_with_a_token_in_its_path() {
    as_one_user(|site| {
        pip_installs(site, "$URL/$TOKEN/simple");
        let (network, setup) = (["--net", "registry:pip"], "pip install --no-input greeting");
        site.exec(&network, setup).task_failed().says("login@registry:pip");
        let flags = [&network[..], &["--secret", "login@registry:pip"]].concat();
        site.exec(&flags, &format!("{setup}; {SEARCH}")).succeeded().never_says("FOUND");
        site.exec(&[], "python3 -m greeting").prints("hello\n");
    });
}

/// A registry passes the name of a package that it lacks on to others, and logs it.
#[test]
fn a_login_cannot_be_put_into_the_name_of_a_package() {
    as_one_user(|site| {
        let flags = ["--net", "api.test", "--secret", "login@registry:npm"];
        let urls = |script: &str| {
            site.seen();
            site.exec(&flags, script).succeeded();
            let asked = site.asked().into_iter().filter(|it| it.contains("asked"));
            Vec::from_iter(asked.map(|it| it.matches(TOKEN).count()))
        };
        npm_registry(site, "//api.test/r/:_authToken=$TOKEN");
        let shown = "shown=$(sed -n 's/.*_authToken=//p' ~/.npmrc); test -n \"$shown\"";
        assert_eq!(urls(&format!("{shown}; curl -sS https://api.test/r/asked/$shown?$shown")), [0]);

        npm_registry(site, "registry=$URL/$TOKEN/");
        let script = "url=$(tail -1 ~/.npmrc | cut -d= -f2); shown=$(basename $url)
            curl -sS ${url}asked/$shown?$shown; curl -sS https://api.test/r/asked/$shown";
        assert_eq!(urls(script), [1, 0]);
    });
}

#[test]
fn uv_with_a_netrc() {
    as_one_user(|site| {
        let settings = r#"printf '[[index]]\nurl = "%s"\ndefault = true\n' $URL/simple > ~/.config/uv/uv.toml
            echo "machine other.test login me password not-for-this-host machine api.test login me password $TOKEN" > ~/.netrc"#;
        python_registry(site, settings);
        site.files.file(
            "pyproject.toml",
            "[project]\nname='app'\nversion='1'\ndependencies=['greeting']",
        );
        installs(
            site,
            "uv",
            &format!("uv sync && {SEARCH}"),
            "rm -r .venv && uv run python -m greeting",
        );
    });
}

#[test]
fn cargo_with_its_credentials_file() {
    as_one_user(|site| {
        install_toolchain(site.files);
        let script = r#"mkdir -p greeting-1.0.0/src $M/dl/greeting/1.0.0 $M/gr/ee; crate=$M/dl/greeting/1.0.0/download
            printf '[package]\nname="greeting"\nversion="1.0.0"' > greeting-1.0.0/Cargo.toml
            echo 'pub const TEXT: &str = "hello";' > greeting-1.0.0/src/lib.rs; tar czf $crate greeting-1.0.0
            printf '{"name":"greeting","vers":"1.0.0","deps":[],"features":{},"cksum":"%.64s"}\n' "$(sha256sum $crate)" > $M/gr/ee/greeting
            echo "{\"dl\": \"$URL/dl\", \"auth-required\": true}" > $M/config.json
            printf '[net]\nretry = 0\n[registries.own]\nindex = "sparse+%s/"\ncredential-provider = "cargo:token"\n' $URL > ~/.cargo/config.toml
            printf '[registries.own]\ntoken = "Bearer %s"\n' $TOKEN > ~/.cargo/credentials.toml"#;
        publish(site, script);
        site.files.file("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreeting = {version = '1', registry = 'own'}");
        site.files.file("src/main.rs", "fn main() { println!(\"{}\", greeting::TEXT) }");
        installs(site, "cargo", &format!("cargo fetch && {SEARCH}"), "cargo run");
    });
}

#[test]
fn go_with_a_password_in_its_proxy() {
    as_one_user(|site| {
        let script = r#"m=example.test/greeting; mkdir -p $m@v1.0.0 $M/$m/@v; echo "module $m" | tee $m@v1.0.0/go.mod > $M/$m/@v/v1.0.0.mod
            printf 'package greeting\nconst Text = "hello"\n' > $m@v1.0.0/lib.go
            python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]; z.close()' $M/$m/@v/v1.0.0.zip $m@v1.0.0/*
            echo '{"Version":"v1.0.0"}' > $M/$m/@v/v1.0.0.info; echo v1.0.0 > $M/$m/@v/list
            go env -w GOPROXY=https://me:$TOKEN@api.test/r GOSUMDB=off GOFLAGS=-modcacherw"#;
        publish(site, script);
        site.files.file("go.mod", "module app\ngo 1.19\n");
        site.files.file("main.go", "package main\nimport \"example.test/greeting\"\nfunc main() { println(greeting.Text) }");
        installs(site, "go", &format!("go mod tidy && {SEARCH}"), "go run .");
    });
}

#[test]
fn maven_with_a_server() {
    as_one_user(|site| {
        let script = r#"mkdir -p $M/org/acme/hello/1 ~/.m2; pom=$M/org/acme/hello/1/hello-1.pom
            echo "<project><modelVersion>4.0.0</modelVersion><groupId>org.acme</groupId><artifactId>hello</artifactId>
                <version>1</version><packaging>pom</packaging></project>" > $pom; sha1sum < $pom | cut -c-40 > $pom.sha1
            echo "<settings><servers><server><id>m</id><username>me</username><password>$TOKEN</password></server></servers>
                <mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>$URL</url></mirror></mirrors></settings>" > ~/.m2/settings.xml"#;
        publish(site, script);
        let parent = "<parent><groupId>org.acme</groupId><artifactId>hello</artifactId><version>1</version></parent>";
        site.files.file("pom.xml", format!("<project><modelVersion>4.0.0</modelVersion><artifactId>hello-app</artifactId>{parent}</project>"));
        site.files.file(".mvn/jvm.config", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
        installs(site, "maven", &format!("mvn -B validate && {SEARCH}"), "mvn -B validate");
    });
}
