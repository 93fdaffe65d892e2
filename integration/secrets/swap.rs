//! Where the value goes, and where it never does.

use super::site::{TOKEN, as_one_user, everywhere};
use crate::harness::Run;

const CURL: &str = r#"curl() { command curl -sS -H "Authorization: Bearer $TOKEN" "$@"; };"#;

#[test]
fn a_placeholder_keeps_the_prefix_the_length_and_a_jwts_claims() {
    as_one_user(|site| {
        let shown = site.brokered("printf %s $TOKEN").succeeded().stdout;
        assert!(shown.starts_with("tok_") && shown.len() == TOKEN.len(), "{shown}");
        site.brokered("printf %s $TOKEN").prints(&shown);
        let (claims, signature) =
            ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtZSJ9.", "dBjftJeZ4CVPmB92K27uhbUJU1p1rwW1gFWFOEjXk");
        let mut command =
            site.pinfold(&["exec", "--secret", "JWT@api.test", "--", "printenv", "JWT"]);
        command.env("JWT", [claims, signature].concat()).ran().says(claims).never_says(signature);
    });
}

#[test]
fn basic_and_the_query_are_swapped_and_a_body_is_not() {
    everywhere(|site| {
        site.brokered(
            r#"shown=$(curl -sS -u me:$TOKEN https://api.test/echo); test "$shown" = "<Basic $(printf me:$TOKEN | base64)>"
            curl -fsS -u $TOKEN: https://api.test/; curl -fsS "https://api.test/?key=$TOKEN"; curl -fsS -d $TOKEN https://api.test/open"#,
        )
        .succeeded();
        let seen = site.seen();
        assert_eq!(
            Vec::from_iter(seen.iter().map(|seen| seen["authorized"] == true)),
            [true, true, true, false]
        );
        assert!(
            seen[3]["body"].as_str().is_some_and(|body| body.starts_with("tok_") && body != TOKEN)
        );
    });
}

#[test]
fn an_echo_shows_the_placeholder_compressed_or_split() {
    everywhere(|site| {
        let script = r#"for version in --http1.1 --http2; do for how in whole split gzip deflate gzip-split; do
            test "$(curl $version --compressed -D head https://api.test/echo/$how)" = "<Bearer $TOKEN>"
            grep -qi "x-echo: <Bearer $TOKEN>" head; done; done"#;
        site.brokered(&format!("{CURL} {script}")).succeeded();
        assert!(site.seen().iter().all(|seen| seen["authorized"] == true));
        site.unconfined(&format!("{CURL} curl --compressed https://api.test/echo/gzip-split"))
            .says(TOKEN);

        site.brokered(&format!("{CURL} curl --compressed https://api.test/echo/br"))
            .says("cannot be searched for the secret");
        site.brokered(&format!(
            "{CURL} curl https://api.test/echo/gzip/a.gz > a.gz || true; zcat a.gz"
        ))
        .task_failed();
    });
}

#[test]
fn a_stream_arrives_before_it_ends() {
    as_one_user(|site| {
        let first = r#"node -e 'fetch("https://api.test/stream", {headers: {authorization: process.env.TOKEN}})
            .then(it => it.body.getReader().read()).then(it => { process.stdout.write(it.value); process.exit() })'"#;
        site.brokered(first).succeeded().prints("data: first\n\n");
        site.brokered(&first.replace("/stream", "/stream/...")).succeeded().prints("...");
    });
}

#[test]
fn an_echo_that_is_escaped_or_in_lower_case_shows_the_placeholder() {
    as_one_user(|site| {
        for (how, shown) in [("html", TOKEN[4..].to_owned()), ("lower", TOKEN.to_lowercase())] {
            let script = format!("curl -fsS https://api.test/escaped/{how}");
            site.unconfined(&script).says(&shown);
            site.brokered(&script).succeeded().says("tok").never_says(&shown);
        }
    });
}

#[test]
fn a_file_that_holds_the_value_shows_the_placeholder_in_every_range() {
    as_one_user(|site| {
        let parts = "for range in 0-9 10-109 110-110 111-119 120-; do curl -fsS -r $range https://api.test/ranged; done";
        let whole = r#"whole=$(curl -sS https://api.test/ranged); case $whole in *$TOKEN*) ;; *) exit 1; esac"#;
        let script = format!(
            r#"{whole}; test "$({parts})" = "$whole"
            test "$(curl -fsS -r 0-114 https://api.test/ranged; curl -fsS --http1.1 -r -113 https://api.test/ranged)" = "$whole"
            curl -sS -r 3-4 -w ' %{{http_code}} %header{{content-range}} ' https://api.test/ranged
            curl -sS -r 228- -w '%{{http_code}} %header{{content-range}}' https://api.test/ranged"#
        );
        let answers = "-- 206 bytes 3-4/228 416 bytes */228";
        site.unconfined(&script).succeeded().prints(answers);
        site.brokered(&script).succeeded().prints(answers);
        let other = "curl -sS -H 'X-Range: bytes=0-111' https://api.test/ranged";
        site.unconfined(other).says(&TOKEN[..12]);
        site.brokered(other).says("cannot be searched").never_says(&TOKEN[..12]);
    });
}

#[test]
fn where_a_reply_is_cut_does_not_confirm_a_guess() {
    as_one_user(|site| {
        // A pause of the server's moves a cut too, so each guess gets its usual one.
        let cuts = |guess: &str| {
            let ask = format!("curl -fsS --http1.1 --raw https://api.test/say/{guess}");
            let usual = "sort | uniq -c | sort -rn | head -1 | sed 's/^ *[0-9]* //'";
            let script = format!(
                "for _ in $(seq 9); do {ask} | tr -d '\\r\\n' | sed 's/{guess}/GUESS/'; echo; done | {usual}"
            );
            site.brokered(&script).succeeded().says("GUESS").stdout
        };
        assert_eq!(cuts("tok_Zq8"), cuts("tok_Zq9"));
    });
}

#[test]
fn another_host_gets_only_the_placeholder_even_by_a_redirect() {
    everywhere(|site| {
        let script = format!(
            "{CURL} curl --cacert $SSL_CERT_FILE --location-trusted https://api.test/redirect"
        );
        site.brokered(&script).prints("open 0\n");
        let seen = site.seen();
        assert_eq!([&seen[0]["authorized"], &seen[1]["authorized"]], [true, false]);
        assert!(seen[1]["host"] == "other.test" && seen[1]["headers"]["authorization"].is_string());
        site.unconfined(&script).succeeded();
        assert_eq!(site.seen()[1]["authorized"], true);
    });
}

#[test]
fn a_host_with_a_secret_gets_no_other_login() {
    everywhere(|site| {
        for login in [
            "-H 'Authorization: Bearer mine'",
            "-u me:mine",
            "-u ghp_Aa1Bb2Cc3Dd4Ee5Ff6:$TOKEN",
            "-H \"Authorization: Bearer Aa1Bb2Cc3Dd4Ee5Ff6, $TOKEN\"",
            "-H \"Authorization: $TOKEN\" -H 'X-Api-Key: mine'",
            "-H \"Authorization: $TOKEN\" -H 'Authorization: mine'",
            "--url-query access_token=mine",
        ] {
            site.brokered(&format!("curl -sS {login} https://api.test/open"))
                .says("a login that is not the task's secret");
        }
        assert_eq!(site.asked(), [""; 0]);
        site.brokered("curl -sS https://api.test/cookie; curl -sS -b 'own=1; session=mine' https://api.test/open").succeeded();
        assert_eq!(site.seen()[1]["headers"]["cookie"], "own=1");
    });
}

#[test]
fn a_session_cookie_works_and_stays_outside() {
    as_one_user(|site| {
        let script = "curl -sS -c jar https://api.test/session; curl -sS -b jar https://api.test/open; cat jar";
        site.brokered(script).succeeded().never_says("Session42");
        assert_eq!(site.seen()[1]["headers"]["cookie"], "id=Session42");
        site.unconfined(script).says("Session42");
    });
}

#[test]
fn a_password_that_is_a_word_is_left_in_downloads() {
    as_one_user(|site| {
        site.files
            .file(site.files.home.join(".netrc"), "machine api.test login me password changeme");
        let script =
            "curl -sS https://api.test/say/changeme https://api.test/say/me:changeme > got";
        site.files.file("sub/script", script);
        site.exec(&["--net", "api.test", "--secret", "login@api.test"], "sh sub/script")
            .succeeded();
        let got = site.files.read("got");
        assert!(
            got.starts_with("no such changemeno such me:") && !got.ends_with("changeme"),
            "{got}"
        );
    });
}

#[test]
fn plain_http_carries_a_secret_only_to_localhost() {
    everywhere(|site| {
        site.brokered(&format!("{CURL} curl http://api.test/; curl http://api.test:443/ || true"))
            .says("plain HTTP only to localhost");
        assert_eq!(site.asked(), [""; 0]);
        for (port, scheme) in [(80, "http"), (443, "https")] {
            let (to, secret) = (format!("localhost:{port}"), format!("TOKEN@localhost:{port}"));
            let script = format!("{CURL} curl {scheme}://localhost/; curl {scheme}://127.0.0.1/");
            site.exec(&["--net", &to, "--secret", &secret], &script)
                .prints("authorized\nauthorized\n");
        }
    });
}

#[test]
fn a_server_whose_certificate_does_not_verify_gets_nothing() {
    everywhere(|site| {
        let run = |host: &str, roots: &str| {
            let (secret, script) =
                (format!("TOKEN@{host}"), format!("{CURL} curl --insecure https://{host}/"));
            let mut command = site
                .pinfold(&["exec", "--net", host, "--secret", &secret, "--", "sh", "-c", &script]);
            command.env("SSL_CERT_FILE", site.files.outside.join(roots)).ran()
        };
        site.files.file("planted.pem", site.files.read(site.files.outside.join("ca.pem")));
        for (host, roots) in [
            ("api.test", "itself.pem"),
            ("misnamed.test", "ca.pem"),
            ("api.test:8443", "ca.pem"),
            ("api.test", "../work/planted.pem"),
        ] {
            run(host, roots).says("invalid peer certificate").says("was denied: request GET");
        }
        assert_eq!(site.asked(), [""; 0]);
        run("api.test", "ca.pem").prints("authorized\n");
        run("api.test:8443", "itself.pem").prints("authorized\n");
    });
}

#[test]
fn only_a_host_with_an_entry_is_terminated_and_a_secret_grants_no_network() {
    as_one_user(|site| {
        let issuer = |host| format!("curl -sSv https://{host}/open 2>&1 | grep issuer:");
        let first = site.brokered(&issuer("api.test")).says("Pinfold run").stdout;
        site.brokered(&issuer("api.test")).succeeded().never_says(&first);
        site.brokered(&issuer("other.test")).says("CN=root");
        site.exec(&["--secret", "TOKEN@api.test"], "curl -sS https://api.test/open").task_failed();
    });
}
