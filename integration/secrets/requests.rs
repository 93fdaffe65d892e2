//! Rules on methods and paths.

use serde_json::json;

use super::site::{Site, TOKEN, as_one_user, everywhere};

const RULES: [&str; 4] = ["--net", "GET api.test/open/**", "--net", "POST api.test/open/*/new"];

/// Sends `bytes`, as `printf` reads them, over TLS.
fn send(site: &Site, bytes: &str) -> String {
    site.files.file("request", bytes);
    let script = "printf %b \"$(cat request)\" | openssl s_client -quiet -verify_quiet -connect api.test:443 || true";
    site.exec(&RULES, script).stdout
}

#[test]
fn a_refused_request_is_told_why_and_the_receipt_has_the_line() {
    everywhere(|site| {
        let script = "curl -sS 'https://api.test/open/a?q=xyzzy' https://api.test/open/a; curl -sS -d x https://api.test/open/a/new
            curl -sS -w %{http_code} -X DELETE 'https://api.test/open/a?q=xyzzy'";
        let contract =
            json!({"tasks": {"t": {"run": script, "sandbox": {"network": [RULES[1], RULES[3]]}}}});
        site.files.contract(&contract.to_string());
        site.run(&["run", "t"]).says("403").says("Pinfold refused DELETE api.test/open/a: no entry").says(
            r#"network: ["GET api.test/open/**", "POST api.test/open/*/new", "DELETE api.test/open/a"]"#,
        );
        assert_eq!(site.asked(), ["GET /open/a?q=xyzzy", "GET /open/a", "POST /open/a/new"]);

        let receipt = site.run(&["run", "t", "--json"]).json();
        let step = &receipt["steps"][0];
        assert_eq!(
            [&step["denials"][0]["kind"], &step["denials"][0]["target"]],
            ["request", "DELETE api.test/open/a"]
        );
        let request = |method, path, status, count| json!({"method": method, "path": path, "status": status, "count": count});
        let requests = [
            request("DELETE", "/open/a", 403, 1),
            request("GET", "/open/a", 200, 2),
            request("POST", "/open/a/new", 200, 1),
        ];
        assert_eq!(
            step["connections"],
            json!([{"to": "api.test:443", "count": 3, "requests": requests}])
        );
        assert!(!receipt.to_string().contains("xyzzy"));
        site.run(&["receipts", "show", receipt["id"].as_str().unwrap()])
            .says("GET /open/a: 200, 2 times");

        site.run(&["learn", "t", "--apply"]);
        site.seen();
        site.run(&["run", "t"]).succeeded().never_says("refused");
        assert_eq!(site.asked().last().unwrap(), "DELETE /open/a?q=xyzzy");
    });
}

#[test]
fn a_host_that_is_not_read_is_listed_without_requests() {
    as_one_user(|site| {
        let receipt =
            site.exec(&["--json", "--net", "api.test"], "curl -sS https://api.test/open").json();
        assert_eq!(receipt["steps"][0]["connections"], json!([{"to": "api.test:443", "count": 1}]));
        let flags = ["--json", "--env", "TOKEN", "--net", "GET api.test/**"];
        let receipt = site.exec(&flags, "curl -sS https://api.test/open/$TOKEN").json();
        assert_eq!(receipt["steps"][0]["connections"][0]["requests"][0]["path"], "/open/$TOKEN");
        assert_eq!(site.asked()[1], format!("GET /open/{TOKEN}!"));
    });
}

#[test]
fn a_path_is_judged_and_sent_in_its_normal_form() {
    everywhere(|site| {
        let get = |paths: &str| {
            let script = format!("for path in {paths}; do for version in --http1.1 --http2; do
                curl -sS $version --path-as-is -o /dev/null -w '%{{http_code}}\\n' https://api.test$path; done; done | uniq");
            site.exec(&RULES, &script)
        };
        get("/open/../shut /open/%2e%2e/shut /open/.%2E/shut /open/..%2Fshut /open%2F..%2Fshut /open%2Fa '/open/..;/shut' /open/%252e%252e/shut /open/..%5cshut /opened").prints("403\n");
        site.exec(&RULES, "curl -sS -d x https://api.test/open/a%2Fb/new").says("refused");
        assert_eq!(site.asked(), [""; 0]);
        get("/shut/../open/./a /open/@scope%2Fname").prints("200\n");
        assert_eq!(
            site.asked(),
            ["GET /open/a", "GET /open/a", "GET /open/@scope%2Fname", "GET /open/@scope%2Fname"]
        );
    });
}

#[test]
fn a_smuggled_request_and_a_second_host_pass_no_rule() {
    everywhere(|site| {
        let inner = "DELETE /shut HTTP/1.1\\r\\nHost: api.test\\r\\nConnection: close\\r\\n\\r\\n";
        let (get, post) = (
            "GET /open HTTP/1.1\\r\\nHost: api.test\\r\\n",
            "POST /open/a/new HTTP/1.1\\r\\nHost: api.test\\r\\n",
        );
        let close = "Connection: close\\r\\n\\r\\n";
        for refused in [
            format!("{get}Host: other.test\\r\\n{close}"),
            format!("{get}Host: api.test\\r\\n{close}"),
            format!("GET /open HTTP/1.1\\r\\nHost: other.test\\r\\n{close}"),
            format!("GET https://other.test/open HTTP/1.1\\r\\nHost: api.test\\r\\n{close}"),
            format!("CONNECT api.test:443 HTTP/1.1\\r\\nHost: api.test\\r\\n{close}"),
            format!("{get}X-HTTP-Method-Override: DELETE\\r\\n{close}"),
            format!("{get}Content-Length: 60\\r\\n{close}{inner}"),
            format!("{post}Content-Length: 0\\r\\nContent-Length: 60\\r\\n{close}{inner}"),
            format!("{post}Transfer-Encoding : chunked\\r\\n{close}0\\r\\n\\r\\n{inner}"),
        ] {
            assert!(send(site, &refused).starts_with("HTTP/1.1 40"), "{refused}");
            assert_eq!(site.asked(), [""; 0], "{refused}");
        }
        for (first, asked) in [
            (format!("{get}\\r\\n"), "GET /open"),
            (format!("{get}Connection: Upgrade\\r\\nUpgrade: h2c\\r\\n\\r\\n"), "GET /open"),
            (
                format!(
                    "{post}Content-Length: 65\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n0\\r\\n\\r\\n"
                ),
                "POST /open/a/new",
            ),
        ] {
            assert!(send(site, &format!("{first}{inner}")).starts_with("HTTP/1.1 200"), "{first}");
            assert_eq!(site.asked(), [asked]);
        }
        site.exec(&RULES, "curl -sS --http2 -H 'Host: other.test' https://api.test/open")
            .says("names another host");
        site.exec(
            &RULES,
            "curl -sS --connect-to other.test:443:api.test:443 https://other.test/open",
        )
        .task_failed()
        .says("TLS server name was other.test");
        site.exec(&RULES, "echo SSH-2.0-x | socat - TCP:api.test:80").says("not well-formed HTTP");
        assert_eq!(site.asked(), [""; 0]);
    });
}

#[test]
fn large_bodies_pass_whole_and_a_client_with_its_own_roots_is_explained() {
    as_one_user(|site| {
        let script = "head -c 5000000 /dev/urandom > big; for version in --http1.1 --http2; do
            curl -sS $version --data-binary @big https://api.test/open/a/new; curl -sS $version -X POST -T - https://api.test/open/a/new < big; done";
        site.exec(&RULES, script).prints(&"open 5000000\n".repeat(4));
        let script = "for version in --http1.1 --http2; do curl -sS $version -H \"Authorization: $TOKEN\" https://api.test/r/big | cmp - big; done";
        std::fs::copy(site.files.path("big"), site.files.outside.join("www/big")).unwrap();
        site.brokered(script).succeeded();
        let script = "curl -sS --cacert /etc/ssl/certs/ca-certificates.crt https://api.test/open";
        site.exec(&RULES, script).task_failed().says("must also trust the file in $SSL_CERT_FILE");
    });
}
