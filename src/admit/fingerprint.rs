//! The text that trust and approvals hash. It is a stored format: a change to any key, word or
//! order here voids every record that was written before it.
//!
//! Each struct is taken apart whole, so a new field does not compile until it is listed here. List
//! it under `unless_empty`, and old records go on admitting the contracts that do not use it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::contract::plan::*;
use crate::contract::*;
use crate::digest::sha256;

/// Compact JSON that owes nothing to the names or the order of Rust's fields and variants.
pub trait Canonical {
    fn canonical(&self) -> String;
}

pub fn hash(parts: &[&dyn Canonical]) -> String {
    sha256(array(parts.iter().copied()).as_bytes())
}

fn array<'a>(items: impl IntoIterator<Item = &'a dyn Canonical>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(Canonical::canonical)).join(","))
}

fn object(fields: &[(&str, String)]) -> String {
    let fields = fields.iter().map(|(key, value)| format!("\"{key}\":{value}"));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

macro_rules! structs {
    ($($type:ty { $($key:literal: $field:ident),* }
        $(unless_empty { $($later_key:literal: $later:ident),* })?
        $(unbound { $($unbound:ident),* })?;)*) => {$(
        impl Canonical for $type {
            fn canonical(&self) -> String {
                let Self { $($field,)* $($($later,)*)? $($($unbound: _,)*)? } = self;
                let mut fields = vec![$(($key, $field.canonical())),*];
                let later: Vec<(&str, String)> = vec![$($(($later_key, $later.canonical())),*)?];
                let is_empty = |value: &str| matches!(value, "null" | "[]" | "false");
                fields.extend(later.into_iter().filter(|(_, value)| !is_empty(value)));
                object(&fields)
            }
        }
    )*};
}

structs! {
    // Trust binds the two lists as path rules, and an approval by the contract's hash.
    Node {
        "name": name, "kind": kind, "member": member, "safety": safety, "instead": instead,
        "approval": approval, "commands": commands, "pass_args": pass_args,
        "interaction": interaction, "edges": edges, "sandbox": sandbox, "writes": writes,
        "effects": effects, "environment": environment, "inputs": inputs, "targets": targets,
        "pins": pins, "artifacts": artifacts, "server": server, "advisory": advisory,
        "unsupported": unsupported
    } unbound { at, also_protect, also_hide };
    // `off` is `null` either way. Trust hashes it apart, and no approval admits it.
    SandboxKeys {
        "off": off, "read": read, "write": write, "protect": protect, "hide": hide,
        "network": network, "listen": listen, "sockets": sockets, "devices": devices, "env": env,
        "git": git, "limits": limits
    } unless_empty { "secrets": secrets };
    Limits { "timeout": timeout, "memory": memory, "processes": processes };
    Approval { "approvers": approvers, "max_duration": max_duration };
    // Its words bind what it makes.
    Command { "argv": argv, "cwd": cwd } unless_empty { "builtin": builtin } unbound { makes };
    Edge { "kind": kind, "to": to };
    Effects {
        "writes": writes, "network": network, "network_kind": network_kind,
        "external_state": external_state
    };
    Environment { "declared": declared, "sources": sources, "layers": layers, "required": required };
    Variable {
        "name": name, "required": required, "secret": secret, "default": default,
        "allowed": allowed, "prepend": prepend, "append": append
    };
    EnvSource { "format": format, "path": path, "must_exist": must_exist };
    Input { "name": name, "required": required, "default": default, "allowed": allowed }
        unbound { description };
    // An edge binds the server.
    TargetAddress { "variable": variable, "url": url, "input": input } unbound { server };
    Pin { "path": path, "identity": identity };
    Server {
        "ports": ports, "probes": probes, "health": health, "patience": patience, "stop": stop,
        "attended": attended
    };
    Probe { "port": port, "question": question };
    Question { "http": http, "timeout": timeout, "patience": patience };
    Http {
        "method": method, "path": path, "headers": headers, "statuses": statuses,
        "contains": contains
    };
    EnvFile { "path": path, "template": template, "reseed": reseed, "edits": edits };
    EnvEdit { "name": name, "fill": fill, "replaces": replaces };
    Random { "bytes": bytes, "base64": base64 };
    EnvAssertion {
        "key": key, "present": present, "equals": equals, "not_equals": not_equals, "host": host,
        "url_host": url_host
    };
    HostRule { "not_loopback": not_loopback, "allowed": allowed };
}

/// One `match` for each type. `$T` is the type's own parameter, if it has one.
macro_rules! matches_of {
    ($($(for<$($T:ident),*>)? type $type:ty { $($pattern:pat => $text:expr),* })*) => {$(
        impl$(<$($T: Canonical),*>)? Canonical for $type {
            fn canonical(&self) -> String {
                match self { $($pattern => $text),* }
            }
        }
    )*};
}

macro_rules! words {
    ($($type:ty { $($variant:ident: $word:literal),* })*) => {
        matches_of! { $(type $type { $(Self::$variant => $word.canonical()),* })* }
    };
}

words! {
    NodeKind { Task: "task", Check: "check", Service: "service", Action: "action", Command: "command" }
    Safety {
        Declared: "declared", Undeclared: "undeclared", Prohibited: "prohibited",
        NotATask: "not_a_task"
    }
    Interaction { Auto: "auto", Forbidden: "forbidden", Required: "required" }
    EdgeKind {
        Member: "member", DependsOn: "depends_on", AfterSuccess: "after_success",
        AfterFailure: "after_failure", AfterAlways: "after_always", Service: "service",
        When: "when", Requires: "requires"
    }
    Git { Read: "read", Commit: "commit" }
    Format { Dotenv: "dotenv", Properties: "properties", Json: "json", Yaml: "yaml", Toml: "toml" }
}

/// Text that need not be UTF-8.
pub struct Bytes<'a>(pub &'a std::ffi::OsStr);

fn tagged(tag: &str, value: &dyn Canonical) -> String {
    object(&[(tag, value.canonical())])
}

fn subject(kind: &str, name: &str) -> String {
    object(&[("kind", kind.canonical()), ("name", name.canonical())])
}

matches_of! {
    type Subject {
        Self::Task(name) => subject("task", name),
        Self::Workflow(name) => subject("workflow", name),
        Self::Command(name) => subject("command", name)
    }
    type Builtin {
        Self::EnvFile(file) => tagged("env_file", file),
        Self::RandomFile(path, random) => tagged("random_file", &(path, random)),
        Self::EnvCheck(path, assertions) => tagged("env_check", &(path, assertions)),
        Self::Probe(probe) => tagged("probe", probe)
    }
    type Fill {
        Self::Value(value) => tagged("value", value),
        Self::Random(random) => tagged("random", random),
        Self::Variable(name) => tagged("variable", name)
    }
    type Layer {
        Self::File(path) => tagged("file", path),
        Self::Set { name, value } => {
            object(&[("set", object(&[("name", name.canonical()), ("value", value.canonical())]))])
        },
        Self::Url { name, before, password, after } => {
            let parts = [("name", name), ("before", before), ("password", password), ("after", after)];
            object(&[("url", object(&parts.map(|(key, part)| (key, part.canonical()))))])
        }
    }
    type Destination { to => to.to_string().canonical() }
    type SecretGrant { grant => grant.to_string().canonical() }
    type Duration {
        time => object(&[("secs", time.as_secs().to_string()), ("nanos", time.subsec_nanos().to_string())])
    }
    type Bytes<'_> { Self(text) => tagged("Unix", &text.as_bytes()) }
    type PathBuf { path => path.to_string_lossy().canonical() }
    type OsString { word => word.to_string_lossy().canonical() }
    type String { text => text.as_str().canonical() }
    type str { text => serde_json::Value::from(text).to_string() }
    type () { () => "null".to_owned() }
    type bool { flag => flag.to_string() }
    type u8 { number => number.to_string() }
    type u16 { number => number.to_string() }
    type u32 { number => number.to_string() }
    type u64 { number => number.to_string() }
    type usize { number => number.to_string() }
    for<T> type Located<T> { Self { value, at: _ } => value.canonical() }
    for<T> type Option<T> { Some(value) => value.canonical(), None => ().canonical() }
    for<T> type Box<T> { boxed => T::canonical(boxed) }
    for<T> type [T] { items => array(items.iter().map(|item| item as _)) }
    for<T> type Vec<T> { items => items[..].canonical() }
    for<T> type Arc<[T]> { items => items[..].canonical() }
    for<A, B> type (A, B) { (a, b) => array([a as _, b as _]) }
}

impl<T: Canonical + ?Sized> Canonical for &T {
    fn canonical(&self) -> String {
        T::canonical(self)
    }
}
