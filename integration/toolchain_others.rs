//! Node, Python, Go, Java and C, each against a mirror that the user's settings name.

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, both_backends, each_backend, each_user};
use crate::mirror::Mirror;

pub fn npm_mirror(site: &Fixture) -> Mirror {
    let mirror = Mirror::new(site);
    let script = r#"for n in is-number greeting; do
        mkdir -p package; echo "{\"name\":\"$n\",\"version\":\"1.0.0\"}" > package/package.json
        echo 'console.log("hello from", require("./package.json").name)' > package/index.js
        tar czf $M/$n-1.0.0.tgz package; sum=$(openssl sha512 -binary $M/$n-1.0.0.tgz | base64 -w0)
        printf '{"name":"%s","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"%s","version":"1.0.0",
            "dist":{"tarball":"%s","integrity":"sha512-%s","shasum":"%.40s"}}}}' \
            $n $n $URL/$n-1.0.0.tgz $sum "$(sha1sum $M/$n-1.0.0.tgz)" > $M/$n
        done
        printf 'registry=%s/\n%s/:_authToken=SECRET\naudit=false\nupdate-notifier=false\n' $URL ${URL#http:} > ~/.npmrc
        printf 'registry "%s/"\ndisable-self-update-check true\n' $URL > ~/.yarnrc"#;
    mirror.publish(site, script);
    let package = r#"{"name": "app", "version": "1.0.0", "dependencies": {"greeting": "1"},
        "scripts": {"test": "node -r greeting -e 0"}}"#;
    site.file("package.json", package);
    mirror
}

#[test]
fn npm_pnpm_and_yarn_install_from_the_mirror_and_again_from_the_cache() {
    each_backend(|site| {
        let mirror = npm_mirror(site);
        for tool in ["npm", "pnpm", "yarn"] {
            let again = format!("rm -r node_modules && {tool} install --offline && {tool} test");
            site.setup_and_test(tool, &format!("{tool} install"), &again);
            site.run(&["run", "setup"]).succeeded();
            site.run(&["run", "test"]).succeeded().says("hello from greeting");
            assert!(!site.has(".pnpm-store") && !site.has("node_modules/.pnpm-store"));
            site.unconfined("rm -r node_modules *lock*").succeeded();
        }
        assert!(!site.has(site.home.join(".npm")));
        assert_eq!(mirror.asked("SECRET"), 0);
        site.unconfined("npm install").succeeded();
        assert!(mirror.asked("SECRET") > 0);
    });
}

#[test]
fn yarn_runs_beneath_a_folder_that_has_an_npmrc() {
    each_backend(|site| {
        let above = site.workspace.parent().unwrap();
        site.file(above.join(".npmrc"), "fund=false\n//m.test/:_authToken=SECRET\n");
        site.file("package.json", r#"{"scripts": {"test": "cat ../.npmrc"}}"#)
            .file("yarn.lock", "");
        site.unconfined("yarn test").succeeded().says("SECRET");
        site.confined("yarn test").succeeded().says("fund=false").never_says("SECRET");
    });
}

#[test]
fn npm_installs_and_packs_offline_from_the_hosts_cache() {
    each_user(|site| {
        npm_mirror(site);
        site.unconfined("npm install && rm -r node_modules").succeeded();
        let before = site.fingerprint(".npm");
        site.confined("npm ci --offline && npm pack && npm test").succeeded().says("hello from");
        assert_eq!(site.fingerprint(".npm"), before);
    });
}

#[test]
fn npm_does_not_look_for_a_newer_npm_on_every_run() {
    let site = Fixture::new();
    site.file(site.home.join(".npmrc"), "registry=http://mirror.test/\nupdate-notifier=true\n");
    site.file("package.json", r#"{"scripts": {"test": "sleep 3"}}"#);
    let denials = |script| {
        let receipt = site.run(&["exec", "--json", "--", "sh", "-c", script]).succeeded().json();
        receipt["steps"][0]["denials"].to_string()
    };
    assert_eq!(denials("npm test"), "[]");
    assert!(denials("npm_config_update_notifier=true npm test").contains("mirror.test"));
}

#[test]
fn corepack_keeps_the_package_manager_that_it_fetched() {
    each_backend(|site| {
        let mirror = npm_mirror(site);
        let script = r#"mkdir -p package/bin $M/pnpm/-; echo 'console.log("pinned pnpm")' > package/bin/pnpm.cjs
            echo '{"name":"pnpm","version":"9.0.0","bin":{"pnpm":"bin/pnpm.cjs"}}' > package/package.json
            tar czf $M/pnpm/-/pnpm-9.0.0.tgz package
            echo "{\"dist\":{\"tarball\":\"$URL/pnpm/-/pnpm-9.0.0.tgz\"}}" > $M/pnpm/9.0.0"#;
        mirror.publish(site, script);
        site.file("package.json", r#"{"packageManager": "pnpm@9.0.0"}"#);
        site.setup_and_test("npm", "COREPACK_INTEGRITY_KEYS=0 corepack install", "corepack pnpm");
        let run =
            |task| site.pinfold(&["run", task]).env("COREPACK_NPM_REGISTRY", &mirror.url).ran();
        run("setup").succeeded();
        run("test").succeeded().prints("pinned pnpm\n");
    });
}

#[test]
fn registry_hosts_are_found_once_from_the_users_settings_alone() {
    both_backends(|site| {
        let (users, workspaces) = (npm_mirror(site), Mirror::new(site));
        site.file(workspaces.dir.join("x"), "x").file(users.dir.join("x"), "x");
        let reach = |mirror: &Mirror| {
            site.setup_and_test("npm", &format!("curl -fsS {}/x", mirror.url), "true");
            let path = format!("{}:/usr/local/bin:/usr/bin:/bin", site.path("bin").display());
            site.pinfold(&["run", "setup"]).env("PATH", path).ran()
        };
        site.file(".npmrc", format!("registry={}/", workspaces.url));
        site.file("bin/npm", format!("#!/bin/sh\necho {}", workspaces.url));
        site.unconfined("chmod +x bin/npm").succeeded();
        reach(&users).succeeded();
        reach(&workspaces).task_failed();
        assert_eq!((users.asked("is-number-1.0.0.tgz"), workspaces.asked("")), (1, 0));

        let settings = format!("registry={}/\n@scope:registry={}/\n", users.url, workspaces.url);
        site.file(site.home.join(".npmrc"), settings);
        reach(&workspaces).succeeded();
    });
}

#[test]
fn a_registry_whose_client_is_missing_is_explained() {
    let site = Fixture::new();
    site.setup_and_test("conda", "touch ran", "true");
    let ran = site.pinfold(&["run", "setup"]).env("PATH", "/usr/bin:/bin").ran();
    ran.exits(125).says("registry:conda").says("not found");
    assert!(!site.has("ran"));
}

pub fn pip_mirror(site: &Fixture) -> Mirror {
    let mirror = Mirror::new(site);
    let script = r#"for n in six greeting other; do
        info=$n-1.0.dist-info; wheel=$n-1.0-py3-none-any.whl; mkdir -p $info $M/simple/$n
        echo 'def main(): print("hello from", __name__)' > $n.py
        printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1.0\n' $n > $info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
        printf '[console_scripts]\n%s = %s:main\n' $n $n > $info/entry_points.txt; : > $info/RECORD
        python3 -m zipfile -c $M/$wheel $n.py $info; echo "<a href='/$wheel'>$wheel</a>" > $M/simple/$n/index.html
        done
        mkdir -p ~/.config/pip ~/.config/uv; login=http://me:SECRET@${URL#http://}/simple
        printf '[global]\nindex-url = %s\nbreak-system-packages = true\n' $login > ~/.config/pip/pip.conf
        printf '[[index]]\nurl = "%s"\ndefault = true\n' $login > ~/.config/uv/uv.toml"#;
    mirror.publish(site, script);
    mirror
}

#[test]
fn what_pip_installs_outside_a_virtualenv_is_there_for_the_next_task() {
    each_backend(|site| {
        pip_mirror(site);
        site.unconfined("pip install --user other").succeeded();
        let before = site.fingerprint(".local/lib");
        let test = "greeting && python3 -c 'import other; other.main()'";
        site.setup_and_test("pip", "pip install greeting", test);
        site.run(&["run", "setup"]).succeeded();
        site.run(&["run", "test"]).succeeded().prints("hello from greeting\nhello from other\n");
        site.unconfined("python3 -c 'import greeting'").task_failed();
        assert_eq!(site.fingerprint(".local/lib"), before);
    });
}

#[test]
fn venv_and_uv_install_without_the_mirrors_password() {
    each_backend(|site| {
        let mirror = pip_mirror(site);
        site.setup_and_test(
            "pip",
            "python3 -m venv v && v/bin/pip install greeting",
            "v/bin/greeting",
        );
        site.run(&["run", "setup"]).succeeded();
        site.run(&["run", "test"]).succeeded().says("hello from greeting");

        site.file("pyproject.toml", "[project]\nname='app'\nversion='1'\ndependencies=['other']");
        site.setup_and_test("uv", "uv sync", "uv run other");
        site.run(&["run", "setup"]).succeeded().never_says("hardlink");
        site.run(&["run", "test"]).succeeded().says("hello from other");
        assert_eq!(mirror.asked("uthorization"), 0);
    });
}

#[test]
fn pyenv_runs_and_its_rehash_does_not_fail_an_install() {
    each_user(|site| {
        let root = site.home.join(".pyenv");
        // The way from pyenv's shim through its hooks to its wrapper of pip.
        let shim = "#!/bin/bash\nset -e\n. $PYENV_HOOK_PATH/exec/*.bash\nexec bash -ec 'pyenv-rehash; cat ~/.pyenv/version'";
        site.file(root.join("shims/pip"), shim).file(root.join("version"), "3.11");
        site.file("requirements.txt", "").unconfined("chmod +x ~/.pyenv/shims/pip").succeeded();
        let path = format!("{}/shims:/usr/bin:/bin", root.display());
        site.pinfold(&["exec", "--", "pip"]).env("PATH", path).ran().succeeded().prints("3.11");
    });
}

#[test]
fn conda_makes_an_environment_from_the_users_channel() {
    each_backend(|site| {
        let script = r#"mkdir -p $M/noarch $M/linux-64 $M/linux-aarch64 info share
            echo hello > share/greeting; echo share/greeting > info/files
            index='"name":"tzdata","version":"1","build":"0","build_number":0,"depends":[],"subdir":"noarch"'
            echo "{$index}" > info/index.json; file=tzdata-1-0.tar.bz2; tar cjf $M/noarch/$file info share
            for d in $M/linux-*; do echo '{"packages":{}}' > $d/repodata.json; done
            sum=$(sha256sum < $M/noarch/$file | cut -c-64); size=$(wc -c < $M/noarch/$file)
            echo "{\"packages\":{\"$file\":{$index,\"sha256\":\"$sum\",\"size\":$size}}}" > $M/noarch/repodata.json
            echo "channels: [$URL]" > ~/.condarc"#;
        Mirror::new(site).publish(site, script);
        let create = "micromamba create -y -p ./env tzdata";
        let again = format!("rm -r env && {create} --offline && cat env/share/greeting");
        site.setup_and_test("conda", create, &again);
        site.run(&["run", "setup"]).succeeded();
        site.run(&["run", "test"]).succeeded().says("hello");
    });
}

#[test]
fn go_builds_from_the_hosts_modules_and_from_its_own_downloads() {
    each_backend(|site| {
        let script = r#"for m in github.com/google/uuid example.test/first example.test/second; do
            mkdir -p $m@v1.6.0 $M/$m/@v; echo "module $m" | tee $m@v1.6.0/go.mod > $M/$m/@v/v1.6.0.mod
            printf 'package %s\nconst Name = "%s"\n' ${m##*/} ${m##*/} > $m@v1.6.0/lib.go
            python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]; z.close()' \
                $M/$m/@v/v1.6.0.zip $m@v1.6.0/*
            echo '{"Version":"v1.6.0"}' > $M/$m/@v/v1.6.0.info; echo v1.6.0 > $M/$m/@v/list
            done
            go env -w GOPROXY=$URL GOSUMDB=off GOFLAGS=-modcacherw"#;
        Mirror::new(site).publish(site, script);
        let uses = |name: &str| {
            let code = format!(
                "package main\nimport \"example.test/{name}\"\nfunc init() {{ println({name}.Name) }}"
            );
            site.file(format!("{name}.go"), code);
        };
        site.file("main.go", "package main\nfunc main() {}")
            .file("go.mod", "module app\ngo 1.19\n");
        uses("first");
        site.unconfined("go mod tidy").succeeded();
        let before = site.fingerprint("go");
        site.confined("go mod edit -go=1.18 && go mod edit -go=1.19")
            .succeeded()
            .never_says("was denied");
        site.setup_and_test("go", "go get example.test/second@v1.6.0", "go run .");
        site.run(&["run", "test"]).succeeded().says("first");
        site.run(&["run", "setup"]).succeeded();
        uses("second");
        site.run(&["run", "test"]).succeeded().says("first").says("second");
        assert_eq!(site.fingerprint("go"), before);
        site.run(&["cache", "clear"]).succeeded();
        site.run(&["run", "test"]).task_failed();
    });
}

fn maven_mirror(site: &Fixture) -> Mirror {
    let mirror = Mirror::new(site);
    let script = r#"for a in apache first second; do
        mkdir -p $M/org/apache/$a/33; pom=$M/org/apache/$a/33/$a-33.pom
        echo "<project><modelVersion>4.0.0</modelVersion><groupId>org.apache</groupId><artifactId>$a</artifactId>
            <version>33</version><packaging>pom</packaging></project>" > $pom; sha1sum < $pom | cut -c-40 > $pom.sha1
        done; mkdir -p ~/.m2
        echo "<settings><servers><server><id>m</id><password>SECRET</password></server></servers>
            <mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>$URL</url></mirror></mirrors></settings>" > ~/.m2/settings.xml"#;
    mirror.publish(site, script);
    mirror
}

#[test]
fn maven_resolves_from_the_hosts_repository_and_from_the_mirror() {
    each_user(|site| {
        let mirror = maven_mirror(site);
        let inherit = |parent: &str| {
            let parent = format!(
                "<groupId>org.apache</groupId><artifactId>{parent}</artifactId><version>33</version>"
            );
            let model = "<modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>";
            site.file("pom.xml", format!("<project>{model}<parent>{parent}</parent></project>"));
        };
        inherit("first");
        site.file(".mvn/jvm.config", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
        // Java takes the home directory from the user database.
        site.unconfined("MAVEN_OPTS=-Duser.home=$HOME mvn -B validate").succeeded();
        let before = site.fingerprint(".m2");
        site.setup_and_test("maven", "mvn -B validate", "cat ~/.m2/settings.xml; mvn -B validate");
        site.run(&["run", "test"]).succeeded().says(&mirror.url).never_says("SECRET");
        inherit("second");
        site.run(&["run", "setup"]).succeeded();
        site.run(&["run", "test"]).succeeded();
        assert_eq!(site.fingerprint(".m2"), before);
    });
}

#[test]
fn gradle_compiles_java_without_the_users_other_properties() {
    each_user(|site| {
        let mirror = maven_mirror(site);
        let properties = "org.gradle.daemon=false\ndeployLogin=SECRET\n";
        site.file(site.home.join(".gradle/gradle.properties"), properties);
        site.file("src/main/java/A.java", "class A {}").file(
            "build.gradle",
            format!(
                "apply plugin: 'java'\nrepositories {{ maven {{ url '{}' }} }}\n\
                 dependencies {{ implementation 'org.apache:first:33' }}",
                mirror.url
            ),
        );
        let port = mirror.url.replace("http://127.0.0.1", "localhost");
        let script = "cat ~/.gradle/gradle.properties; gradle classes";
        let ran = site.run(&["exec", "--net", &port, "--", "sh", "-c", script]);
        ran.succeeded().says("org.gradle.daemon").never_says("SECRET");
        assert!(site.has("build/classes/java/main/A.class"));
    });
}

#[test]
fn without_namespaces_npm_and_pytest_run_in_a_clean_checkout() {
    let test = |site: &Fixture| {
        npm_mirror(site);
        site.unconfined("git init -q && npm install && rm -r node_modules").succeeded();
        site.confined("npm ci --offline && npm test").succeeded().says("hello from greeting");
        site.file("pyproject.toml", "").file("tests/test_a.py", "def test_a(tmp_path): pass");
        site.confined("python3 -m pytest -W error").succeeded().says("1 passed");
    };
    without_namespaces(|| each_user(test));
}

#[test]
fn c_and_cpp_compile_and_link() {
    each_user(|site| {
        let project = "cmake_minimum_required(VERSION 3.13)\nproject(a C CXX)\n\
            add_library(one SHARED one.c)\nadd_executable(app main.cc)\ntarget_link_libraries(app one)";
        let main = "#include <cstdio>\nextern \"C\" int one();\nint main() { std::printf(\"got %d\", one()); }";
        site.file("CMakeLists.txt", project)
            .file("one.c", "int one(void) { return 1; }")
            .file("main.cc", main);
        site.confined("cmake -B build && make -j2 -C build && build/app").succeeded().says("got 1");
    });
}
