//! The relay while it terminates TLS, to a server on loopback that is also an npm registry.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::harness::{Fixture, Run};
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{Table, installed, medians, site};
use crate::relay::head;

pub const TOKEN: &str = "tok_Zq81mXw0Lp47Rt65Vb32Nc9K";
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const DOWNLOAD: usize = 1 << 30;
const ROUNDS: usize = 7;
const PACKAGES: usize = 450;

pub fn rows(table: &mut Table) {
    let site = site();
    let host = format!("localhost:{}", serve(&site));
    let on_host = |mut command: Command| {
        let roots = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]
            .map(|name| (name, site.outside.join("ca.pem")));
        command.envs(roots).env("TOKEN", TOKEN);
        command
    };
    let pinfold = |flags: &[&str], argv: &[&str]| {
        on_host(site.pinfold(&[&["exec"], flags, &["--"], argv].concat()))
    };

    fill_registry(&site, &host);
    let install = "rm -rf node_modules && npm ci --cache /tmp/cold --fetch-retries 0";
    let commands = [
        pinfold(&["--net", "registry:npm"], &["sh", "-c", install]),
        pinfold(&["--net", &host], &["sh", "-c", install]),
    ];
    let commands = commands.map(|command| (command, 0));
    let [read, unread] = medians(ROUNDS, commands);
    table.compare(
        "a cold `npm ci`, terminated",
        "ms",
        read,
        ("unterminated", unread),
        AtMost(1.05, 1.02),
    );

    let Some(peer) = installed("sandlock") else {
        return table.unmeasured("the relay with a secret", "sandlock");
    };
    site.unconfined("rm -r node_modules package*.json ~/.npmrc").succeeded();
    let secret = format!("TOKEN@{host}");
    let both = |argv: &[&str]| {
        let mut sandlock = on_host(site.command(&peer));
        sandlock
            .arg("run")
            .args(["/usr", "/lib", "/bin", "/etc"].into_iter().flat_map(|path| ["-r", path]));
        sandlock.args(["-w", "/dev/null", "--http-port", &host["localhost:".len()..]]);
        sandlock.args(["--http-allow", "GET localhost/*", "--http-inject-ca", BUNDLE]);
        sandlock.args([
            "--credential",
            "own=env:TOKEN",
            "--http-auth",
            "GET localhost/* bearer own",
        ]);
        sandlock.arg("--").args(argv);
        [pinfold(&["--net", &host, "--secret", &secret], argv), sandlock]
    };
    let [ours, theirs] = medians(200, both(&["/bin/true"]).map(|command| (command, 0)));
    table.beside(
        "start with a secret for localhost",
        "ms",
        ours,
        ("sandlock with a credential", theirs),
    );

    let url = format!("https://{host}/download");
    // Sandlock adds its authority to the machine's roots, and curl must not be led to others.
    let curl = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{speed_download}", &url];
    let [ours, _] = both(&curl);
    let [_, theirs] = both(&[&["env", "-u", "SSL_CERT_FILE"], &curl[..]].concat());
    let mut commands = [ours, theirs];
    let speed = |command: &mut Command| command.ran().succeeded().json().as_f64().unwrap() / 1e6;
    // The machine has fast and slow spells, so only figures of one round are compared.
    let mut rounds = [(); ROUNDS].map(|()| commands.each_mut().map(speed));
    rounds.sort_by(|[a, b], [c, d]| (a / b).total_cmp(&(c / d)));
    let [ours, theirs] = rounds[ROUNDS / 2];
    table.compare(
        "throughput with a secret",
        "MB/s",
        ours,
        ("sandlock in TLS", theirs),
        AtLeast(1.5, 2.0),
    );
}

/// Packages of twenty small files each, and a lock file that names them all.
fn fill_registry(site: &Fixture, host: &str) {
    let script = format!(
        r#"cd {}; mkdir package; for n in $(seq 20); do head -c 3000 /dev/urandom | base64 > package/$n.js; done
        for n in $(seq {PACKAGES}); do
            echo "{{\"name\":\"p$n\",\"version\":\"1.0.0\"}}" > package/package.json; tar czf p$n.tgz package
            openssl sha512 -binary p$n.tgz | base64 -w0; echo
        done"#,
        site.outside.display()
    );
    let (mut dependencies, mut packages) = (json!({}), json!({}));
    for (sum, number) in site.unconfined(&script).succeeded().stdout.lines().zip(1..) {
        dependencies[format!("p{number}")] = json!("1.0.0");
        packages[format!("node_modules/p{number}")] = json!({"version": "1.0.0", "resolved": format!("https://{host}/p{number}.tgz"), "integrity": format!("sha512-{sum}")});
    }
    packages[""] = json!({"dependencies": dependencies});
    site.file("package.json", packages[""].to_string());
    site.file("package-lock.json", json!({"lockfileVersion": 3, "packages": packages}).to_string());
    // npm parses its roots for each connection, so it has the same number with and without the relay's.
    let roots = site.outside.join("roots.pem").display().to_string();
    site.unconfined(&format!("cat {}/ca.pem {BUNDLE} >{roots}", site.outside.display()))
        .succeeded();
    site.file(
        site.home.join(".npmrc"),
        format!("registry=https://{host}/\ncafile={roots}\naudit=false\nupdate-notifier=false\n"),
    );
}

/// Serves the directory outside, and writes its authority there as `ca.pem`. Returns the port.
fn serve(site: &Fixture) -> u16 {
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, "root");
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let lines = Vec::from_iter(root.der().chunks(48).map(|line| STANDARD.encode(line))).join("\n");
    site.file(
        site.outside.join("ca.pem"),
        format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n"),
    );

    let key = KeyPair::generate().unwrap();
    let own =
        CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &root).unwrap();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    #[allow(deprecated, reason = "it is the provider that the relay has")]
    let provider = rustls::crypto::ring::default_provider().into();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(vec![own.into()], key);
    let config = Arc::new(config.unwrap());
    let (listener, dir) = (TcpListener::bind("127.0.0.1:0").unwrap(), site.outside.clone());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (connection, dir) = (ServerConnection::new(config.clone()).unwrap(), dir.clone());
            std::thread::spawn(move || answer(StreamOwned::new(connection, stream), &dir));
        }
    });
    port
}

fn answer(stream: StreamOwned<ServerConnection, TcpStream>, dir: &Path) -> std::io::Result<()> {
    stream.sock.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    while let Some(name) = head(&mut stream).split(['/', ' ']).nth(2) {
        let (status, block, blocks) = match std::fs::read(dir.join(name)) {
            // Random, since the relay searches it.
            _ if name == "download" => {
                (200, Vec::from_iter((0..1 << 20).map(|_| fastrand::u8(..))), DOWNLOAD >> 20)
            }
            Ok(file) => (200, file, 1),
            Err(_) => (404, Vec::new(), 0),
        };
        let head =
            format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n", block.len() * blocks);
        stream.get_mut().write_all(head.as_bytes())?;
        (0..blocks).try_for_each(|_| stream.get_mut().write_all(&block))?;
        stream.get_mut().flush()?;
    }
    Ok(())
}
