//! Real clients, each with no flag or setting for the relay.

use super::site::{CLIENTS, Site, TOKEN, as_one_user, everywhere};
use crate::harness::Run;

/// Without the secret, the same script is turned away.
fn reaches_the_server(site: &Site, script: &str) {
    let run = |flags: &[&str]| {
        let script = format!("export TOKEN=${{TOKEN:-none}}; {script}");
        let mut command = site.pinfold(&[&["exec"], flags, &["--", "sh", "-ec", &script]].concat());
        command
            .env("PATH", format!("/usr/bin:/bin:/usr/local/bin:{CLIENTS}"))
            .ran()
            .never_says(TOKEN)
    };
    run(&["--net", "api.test", "--secret", "TOKEN@api.test"]).succeeded().says("authorized");
    assert!(site.seen().iter().any(|seen| seen["authorized"] == true));
    run(&["--net", "* api.test/**"]);
    let seen = site.seen();
    assert!(!seen.is_empty() && seen.iter().all(|seen| seen["authorized"] == false));
}

fn client(script: &str) {
    as_one_user(|site| reaches_the_server(site, script));
}

#[test]
fn curl_in_both_versions_of_http() {
    everywhere(|site| {
        site.brokered(r#"for version in --http1.1 --http2; do curl -fsS $version -H "Authorization: Bearer $TOKEN" https://api.test/; done"#)
            .prints("authorized\nauthorized\n");
        assert_eq!(
            Vec::from_iter(site.seen().iter().map(|seen| seen["httpVersion"].clone())),
            ["1.1", "2.0"]
        );
    });
}

#[test]
fn gh() {
    client("GH_HOST=api.test GH_ENTERPRISE_TOKEN=$TOKEN gh api user");
}

const FETCH: &str = r#"-e 'fetch("https://api.test/", {headers: {"x-api-key": process.env.TOKEN}}).then(it => it.text()).then(console.log)'"#;

#[test]
fn node() {
    client(&format!("node {FETCH}"));
}

#[test]
fn bun() {
    client(&format!("bun {FETCH}"));
}

#[test]
fn python_3_13_with_its_strict_checks() {
    client(
        r#"python3.13 -c "import os, ssl; from urllib.request import *
assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
print(urlopen(Request('https://api.test/', headers={'Authorization': 'Bearer ' + os.environ['TOKEN']})).read())""#,
    );
}

#[test]
fn java() {
    as_one_user(|site| {
        let program = r#"import java.net.URI; import java.net.http.*;
            class Get { public static void main(String[] none) throws Exception {
                var request = HttpRequest.newBuilder(URI.create("https://api.test/")).header("Authorization", "Bearer " + System.getenv("TOKEN"));
                System.out.print(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
            } }"#;
        site.files.file("Get.java", program).unconfined("javac Get.java").succeeded();
        reaches_the_server(site, "java -XX:TieredStopAtLevel=1 Get");
    });
}

#[test]
fn go() {
    as_one_user(|site| {
        let program = r#"package main
            import ("io"; "net/http"; "os")
            func main() {
                request, _ := http.NewRequest("GET", "https://api.test/", nil)
                request.SetBasicAuth("me", os.Getenv("TOKEN"))
                reply, err := http.DefaultClient.Do(request)
                if err != nil { panic(err) }
                io.Copy(os.Stdout, reply.Body)
            }"#;
        site.files.file("get.go", program).unconfined("go build get.go").succeeded();
        reaches_the_server(site, "./get");
    });
}

#[test]
fn grpc_with_tls_and_without() {
    as_one_user(|site| {
        let service = "syntax = 'proto3'; message Text { string text = 1; } service Echo { rpc Say(Text) returns (Text); }";
        site.files.file("echo.proto", service);
        let call = r#"-v -proto echo.proto -H "authorization: Bearer $TOKEN""#;
        reaches_the_server(site, &format!("grpcurl {call} api.test:443 Echo/Say"));
        let flags =
            ["--read", CLIENTS, "--net", "localhost:8080", "--secret", "TOKEN@localhost:8080"];
        site.exec(&flags, &format!("{CLIENTS}/grpcurl -plaintext {call} localhost:8080 Echo/Say"))
            .says("x-echo: authorized Bearer tok_");
    });
}

#[test]
fn a_websocket_shows_the_placeholder_across_fragments() {
    client(
        r#"bun -e 'const socket = new WebSocket("wss://api.test/", {headers: {authorization: process.env.TOKEN}});
        socket.onopen = () => socket.send("hello");
        socket.onmessage = ({data}) => { console.log(data); process.exit(+!data.endsWith(process.env.TOKEN)) }'"#,
    );
}

#[test]
fn git_clones_and_pushes_with_the_login_of_its_credential_helper() {
    everywhere(|site| {
        let (files, bare) = (site.files, site.files.outside.join("www/repo"));
        files.file(files.home.join(".git-credentials"), format!("https://me:{TOKEN}@api.test\n"));
        files.file(
            files.home.join(".gitconfig"),
            "[credential]\nhelper = store\n[user]\nname = T\nemail = t@api.test\n",
        );
        files.unconfined(&format!("git init -q --bare -b main {}", bare.display())).succeeded();
        let script = "cd $(mktemp -d); git clone -q https://api.test/git/repo .; head -c 3000000 /dev/urandom > big
            git add big; git commit -qm Pushed; git push -q origin HEAD:main; git clone -q https://api.test/git/repo again; cmp big again/big";
        site.exec(&["--net", "* api.test/**"], script)
            .task_failed()
            .says("could not read Username");
        site.exec(&["--net", "api.test", "--secret", "login@api.test"], script).succeeded();
        files.unconfined(&format!("git -C {} log --format=%s", bare.display())).prints("Pushed\n");
    });
}
