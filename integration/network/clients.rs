//! Real clients, with no proxy settings.

use super::world::{World, denials};
use crate::harness::{Fixture, Run, both_backends, each_backend};

/// `script` gets the host as `$H`, and must print `served`.
fn reaches_only_the_listed_host(site: &Fixture, world: &World, script: &str) {
    let on = |host: &str| format!("export H={host}; {script}");
    assert!(
        denials(&world.run("listed.test", &on("listed.test")).succeeded().says("served"))
            .is_empty()
    );
    let ran = world.run("listed.test", &on("unlisted.test")).never_says("served");
    assert!(ran.code != 0 && !site.has("clone"));
    assert_eq!(denials(&ran), ["unlisted.test"]);
    world.saw_nothing_of(&["unlisted", "192.0.2.20"]);
    world.unconfined(&on("unlisted.test")).succeeded().says("served");
    assert!(world.seen().contains("query unlisted.test") && world.seen().contains("192.0.2.20"));
}

fn client(script: &str) {
    each_backend(|site| reaches_only_the_listed_host(site, &World::new(site), script));
}

#[test]
fn curl() {
    client("curl -fsS --cacert ca.pem http://$H/page https://$H/page");
}

#[test]
fn node_fetch() {
    client(
        r#"NODE_EXTRA_CA_CERTS=ca.pem node -e '(async () => {
            for (const scheme of ["http", "http", "https"])
                console.log(await (await fetch(`${scheme}://${process.env.H}/page`)).text())
        })()'"#,
    );
}

#[test]
fn python_urllib() {
    client(
        r#"SSL_CERT_FILE=ca.pem python3 -c "from urllib.request import urlopen
print(urlopen('http://$H/page').read(), urlopen('https://$H/page').read())""#,
    );
}

#[test]
fn raw_socket() {
    client(
        r#"bash -ec 'exec 3<>/dev/tcp/$H/80; printf "GET /page HTTP/1.0\r\n\r\n" >&3; cat <&3'"#,
    );
}

#[test]
fn java() {
    both_backends(|site| {
        let program = r#"import java.net.URI; import java.net.http.*;
        class Get { public static void main(String[] hosts) throws Exception {
            var client = HttpClient.newHttpClient();
            var request = HttpRequest.newBuilder(URI.create("http://" + hosts[0] + "/page")).build();
            for (int round = 0; round < 2; round++)
                System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        } }"#;
        site.file("Get.java", program).unconfined("javac Get.java").succeeded();
        reaches_only_the_listed_host(site, &World::new(site), "java Get $H");
    });
}

#[test]
fn node_with_its_own_resolver() {
    client(
        r#"node -e 'dns.resolve4(process.env.H, (error, [host] = []) => error ? process.exit(1) :
            http.get({host, path: "/page", headers: {Host: process.env.H}}, it => it.pipe(process.stdout)))'"#,
    );
}

/// Compiles `source` once, and runs it as a client on both backends.
fn compiled_client(name: &str, source: &str, compile: &str) {
    let build = Fixture::new();
    build.file(name, source).unconfined(compile).succeeded();
    both_backends(|site| {
        // A fork by another test could keep this process's copy open for writing, and so busy.
        site.command("cp").arg(build.path("get")).arg("get").ran().succeeded();
        reaches_only_the_listed_host(site, &World::new(site), "./get $H");
    });
}

#[test]
fn go_with_its_own_resolver() {
    let source = r#"package main
        import ("io"; "net/http"; "os")
        func main() {
            reply, err := http.Get("http://" + os.Args[1] + "/page")
            if err != nil { panic(err) }
            io.Copy(os.Stdout, reply.Body)
        }"#;
    compiled_client("get.go", source, "CGO_ENABLED=0 go build get.go");
}

#[test]
fn musl() {
    let source = r#"#include <netdb.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct addrinfo *to;
            int stream = socket(AF_INET, SOCK_STREAM, 0);
            if (getaddrinfo(words[1], "80", NULL, &to) || connect(stream, to->ai_addr, to->ai_addrlen)) return 1;
            dprintf(stream, "GET /page HTTP/1.0\r\n\r\n");
            for (char byte; read(stream, &byte, 1) == 1;) putchar(byte);
        }"#;
    compiled_client("get.c", source, "musl-gcc -static get.c -o get");
}

#[test]
fn git() {
    both_backends(|site| {
        let world = World::new(site);
        let publish = "git init -q && echo served >page && git add page &&
        git -c user.name=T -c user.email=t@listed.test commit -qm Add && git update-server-info";
        site.own(&world.web_root());
        site.unconfined(&format!(
            "mkdir {0}/repo && cd {0}/repo && {publish}",
            world.web_root().display()
        ))
        .succeeded();
        let clone = "GIT_SSL_CAINFO=ca.pem git clone -q https://$H/repo/.git clone && cat clone/page && rm -rf clone";
        reaches_only_the_listed_host(site, &world, clone);
    });
}
