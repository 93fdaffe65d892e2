//! Adds the run's authority to the roots that a task trusts, by `policies/roots.yaml`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use sha1::{Digest, Sha1};

use super::MountKind;
use super::context::ProfileContext;
use crate::admit::policy::{BuiltIn, Origin};
use crate::disk::{self, Dir, MAX_TEXT_BYTES};

pub const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::Certificates);
const BUNDLE: &str = "all.pem";
const ADDITIONS: &str = "added.pem";
const JAVA_STORE: &str = "java.jks";
const MAX_DIR_ENTRIES: usize = 4096;
/// Java's default for a store of roots, which hides nothing.
const JAVA_PASSWORD: &str = "changeit";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Rules {
    bundles: Vec<&'static Path>,
    variables: Vec<&'static str>,
    additions: Vec<&'static str>,
    overrides: Vec<&'static str>,
}

static RULES: LazyLock<Rules> = builtin!("roots");

/// The files of roots that a task is given. They are large, so they are made while it confines itself.
#[derive(Debug)]
pub struct Roots {
    system: Option<PathBuf>,
    users: Vec<PathBuf>,
    javas: Option<PathBuf>,
    parts: OnceLock<Parts>,
    stored: OnceLock<Vec<u8>>,
}

/// In PEM.
#[derive(Debug)]
struct Parts {
    machines: Vec<u8>,
    /// The authority and the user's own. They are written anew, since their files may also hold a key.
    added: Vec<u8>,
    /// Those of `added` that are not in `machines`.
    new: Vec<u8>,
}

impl Roots {
    /// Does a part of [`Self::write`] ahead of time. `authority` is the run's certificate, as DER.
    pub fn prepare(&self, authority: &[u8]) {
        self.parts(authority);
    }

    pub fn write(&self, authority: &[u8], dir: &Dir) -> io::Result<()> {
        let Parts { machines, added, new } = self.parts(authority);
        let mut bundle = dir.create(BUNDLE)?;
        bundle.write_all(new)?;
        bundle.write_all(machines)?;
        dir.create(ADDITIONS)?.write_all(added)?;
        let Some(javas) = &self.javas else { return Ok(()) };
        let certificates =
            [parse(self.stored.get_or_init(|| read_whole(javas))), parse(added)].concat();
        write_java_store(&certificates, BufWriter::with_capacity(32 << 10, dir.create(JAVA_STORE)?))
    }

    /// All that the files were written from, each with the name of one that has it.
    pub fn written(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        let parts = self.parts.get().into_iter();
        let parts = parts.flat_map(|it| [(BUNDLE, &it.machines[..]), (ADDITIONS, &it.added)]);
        parts.chain(self.stored.get().map(|stored| (JAVA_STORE, &stored[..])))
    }

    fn parts(&self, authority: &[u8]) -> &Parts {
        self.parts.get_or_init(|| {
            let machines = self.system.as_deref().map(read_whole).unwrap_or_default();
            let users = Vec::from_iter(self.users.iter().flat_map(|path| read(path)));
            let added = || [authority].into_iter().chain(users.iter().map(Vec::as_slice));
            // A user's file often repeats the machine's, and some clients parse every root for each connection.
            let known = if users.len() > 1 { parse(&machines) } else { Vec::new() };
            let known = BTreeSet::from_iter(known.iter().map(|der| &der[..]));
            let new = Vec::from_iter(added().filter(|der| !known.contains(der)).map(pem)).concat();
            Parts { added: Vec::from_iter(added().map(pem)).concat(), new, machines }
        })
    }
}

/// Runs after the profiles that find the user's own roots. Afterwards `ctx.out.certificates` lists
/// all that the user trusts.
pub(super) fn add(ctx: &mut ProfileContext) {
    if !ctx.placeholders.has_authority {
        return;
    }
    let system = RULES.bundles.iter().find_map(|path| ctx.locate(path));
    let named = std::mem::take(&mut ctx.out.certificates);
    let own: BTreeSet<_> = named.iter().filter_map(|path| ctx.locate(path)).collect();
    // Node may have been given the machine's file, for an authority that was added to it.
    let for_node = ctx
        .out
        .variables
        .get(OsStr::new("NODE_EXTRA_CA_CERTS"))
        .and_then(|path| ctx.locate(path.as_ref()));
    let is_system = |path: &PathBuf| Some(path) == system.as_ref();
    let users = own.iter().filter(|path| !is_system(path) && path.is_file()).cloned().collect();
    let dir = ctx.dirs.own("roots");
    let [bundle_at, additions_at, java_at] =
        [BUNDLE, ADDITIONS, JAVA_STORE].map(|name| dir.join(name));

    let is_set = |name: &&&str| ctx.out.variables.contains_key(OsStr::new(name));
    let names: Vec<_> =
        RULES.variables.iter().chain(RULES.overrides.iter().filter(is_set)).collect();
    names.into_iter().for_each(|name| ctx.out.set(name, &bundle_at));
    let for_node =
        if for_node.as_ref().is_some_and(is_system) { &bundle_at } else { &additions_at };
    RULES.additions.iter().for_each(|name| ctx.out.set(name, for_node));

    let javas = java_roots(ctx);
    if javas.is_some() {
        let given = ctx.out.variables.remove(OsStr::new("JAVA_TOOL_OPTIONS")).map(|mut given| {
            given.push(" ");
            given
        });
        let mut options: OsString = given.unwrap_or_default();
        options.push(format!("-Djavax.net.ssl.trustStore={}", java_at.display()));
        ctx.out.set("JAVA_TOOL_OPTIONS", options);
    }
    let trusted = own.into_iter().chain(system.clone()).chain(javas.clone());
    ctx.out.certificates = BTreeSet::from_iter(trusted).into_iter().collect();
    ctx.out.put(&dir, MountKind::Roots, ORIGIN);
    let (parts, stored) = Default::default();
    ctx.out.roots = Some(Arc::new(Roots { system, users, javas, parts, stored }));
}

/// A settings file that names roots would shut the authority out, so each of its lines that ends in
/// one of the `named` files is led to the file that holds them all.
pub(super) fn redirect(ctx: &ProfileContext, text: &str, named: &[String]) -> Option<String> {
    let redirect = |line: &str| {
        let ends_it = |path: &&String| {
            path.contains('/') && line.trim_end().trim_end_matches(['"', '\'']).ends_with(*path)
        };
        let Some(path) = named.iter().find(ends_it) else { return line.to_owned() };
        let file = if line.contains("trustStore") { JAVA_STORE } else { BUNDLE };
        line.replace(path, &ctx.dirs.own("roots").join(file).to_string_lossy())
    };
    (ctx.placeholders.has_authority && !named.is_empty())
        .then(|| text.split_inclusive('\n').map(redirect).collect())
}

/// The store of the Java that the task would run.
fn java_roots(ctx: &ProfileContext) -> Option<PathBuf> {
    let on_path = || {
        let java = std::env::split_paths(ctx.host.variable("PATH")?)
            .find_map(|dir| ctx.locate(&dir.join("java")))?;
        Some(java.parent()?.parent()?.to_owned())
    };
    let home = ctx.host.variable("JAVA_HOME").map(PathBuf::from).or_else(on_path)?;
    let stores = ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.join(store));
    // A version manager's shim does not say where its Java is.
    stores
        .iter()
        .map(PathBuf::as_path)
        .chain(RULES.bundles.iter().copied())
        .find_map(|path| ctx.locate(path))
}

/// The certificates in these files and directories, as DER.
pub fn read_all(paths: &[PathBuf]) -> BTreeSet<Vec<u8>> {
    let inside = |dir: &PathBuf| {
        // Those that OpenSSL would look up: a hash and a number.
        let names = disk::list_dir_best_effort(dir, MAX_DIR_ENTRIES)
            .into_iter()
            .map(|entry| dir.join(entry.name));
        let hashed = names.filter(|path| path.extension().is_some_and(|number| number.len() == 1));
        Vec::from_iter(hashed.filter_map(|path| path.canonicalize().ok()))
    };
    let files =
        paths.iter().flat_map(|path| if path.is_dir() { inside(path) } else { vec![path.clone()] });
    files.flat_map(|file| read(&file)).collect()
}

/// A file that cannot be read adds no root, which is only stricter.
fn read_whole(path: &Path) -> Vec<u8> {
    disk::read(path, MAX_TEXT_BYTES).unwrap_or_default()
}

fn read(path: &Path) -> Vec<Vec<u8>> {
    parse(&read_whole(path)).iter().map(|der| der.to_vec()).collect()
}

/// PEM, or one of Java's stores: without a password, both kinds hold each certificate as it is.
fn parse(bytes: &[u8]) -> Vec<CertificateDer<'_>> {
    if memchr::memmem::find(bytes, b"-----BEGIN ").is_some() {
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        return CertificateDer::pem_slice_iter(text).flatten().collect();
    }
    // Two long sequences begin a certificate, and then comes its version.
    let versions = memchr::memmem::find_iter(bytes, b"\xa0\x03\x02\x01\x02");
    let certificate = |version: usize| match *bytes.get(version.checked_sub(8)?..)? {
        [0x30, 0x82, high, low, 0x30, 0x82, ..] => {
            bytes[version - 8..].get(..4 + usize::from(u16::from_be_bytes([high, low])))
        }
        _ => None,
    };
    versions.filter_map(certificate).map(CertificateDer::from).collect()
}

fn pem(der: &[u8]) -> Vec<u8> {
    let encoded = STANDARD.encode(der);
    let lines = Vec::from_iter(encoded.as_bytes().chunks(64)).join(&b'\n');
    [b"-----BEGIN CERTIFICATE-----\n", &lines[..], b"\n-----END CERTIFICATE-----\n"].concat()
}

/// A JKS file, which every Java reads without being told its type or password.
fn write_java_store(certificates: &[CertificateDer], mut file: impl Write) -> io::Result<()> {
    const TRUSTED: u32 = 2;
    let password: Vec<_> = JAVA_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut digest = Sha1::new().chain_update(password).chain_update("Mighty Aphrodite");
    let mut write = |bytes: &[u8]| {
        digest.update(bytes);
        file.write_all(bytes)
    };
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    write(&[0xfeed_feed, 2, certificates.len() as u32].map(u32::to_be_bytes).concat())?;
    for (alias, der) in certificates.iter().enumerate() {
        let (date, length) = (0u64.to_be_bytes(), (der.len() as u32).to_be_bytes());
        write(
            &[
                &TRUSTED.to_be_bytes()[..],
                &text(&alias.to_string()),
                &date,
                &text("X.509"),
                &length,
            ]
            .concat(),
        )?;
        write(der)?;
    }
    file.write_all(&digest.finalize())?;
    file.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_found_in_pem_and_in_a_java_store_however_damaged() {
        let made = rcgen::generate_simple_self_signed(["a".repeat(60), "b".repeat(60)]).unwrap();
        let der = vec![made.cert.der().clone()];
        let mut files = [pem(&der[0]), Vec::new()];
        write_java_store(&der, &mut files[1]).unwrap();
        assert!(files.iter().all(|file| parse(file) == der));
        crate::fuzz::bytes(&files, 3000, |bytes| !parse(bytes).is_empty());
    }
}
