//! Reads a filter of `bpf/` and resolves its names to numbers.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use serde::Deserialize;

/// The filters of `bpf/`, by file name.
pub const FILTERS: &[&str] = &[
    "task",
    "setgid-workspace",
    "shared-host",
    "no-internet",
    "no-unix-sockets",
    "broker",
    "broker-host",
    "broker-net",
    "broker-reads",
    "broker-signals",
    "broker-unix",
    "no-broker",
    "no-host-ids",
    "no-metadata",
    "no-truncate",
    "shown-root",
];

pub struct Architecture {
    pub name: &'static str,
    /// The `AUDIT_ARCH_*` value that the kernel reports with each call.
    pub tag: u32,
    pub calls: BTreeMap<u32, &'static str>,
}

pub fn architectures() -> [Architecture; 2] {
    macro_rules! architecture {
        ($name:ident, $tag:literal) => {{
            let calls = (0..1024).filter_map(syscalls::$name::Sysno::new);
            let calls = calls.map(|call| (call.id() as u32, call.name())).collect();
            Architecture { name: stringify!($name), tag: $tag, calls }
        }};
    }
    [architecture!(x86_64, 0xc000_003e), architecture!(aarch64, 0xc000_00b7)]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    #[serde(rename = "allow")]
    Allow,
    #[serde(rename = "kill")]
    Kill,
    /// The supervisor answers.
    #[serde(rename = "notify")]
    Notify,
    /// Succeeds and does nothing.
    #[serde(rename = "ignore")]
    Ignore,
    Eperm,
    Eacces,
    Ebusy,
    Einval,
    Enoent,
    #[default]
    Enosys,
    Eopnotsupp,
    Eprotonosupport,
    Eafnosupport,
}

impl Action {
    /// The filter's return value. Both architectures number these errors alike.
    pub fn value(self) -> u32 {
        const ERRNO: u32 = 0x0005_0000;
        match self {
            Self::Allow => 0x7fff_0000,
            Self::Kill => 0x8000_0000,
            Self::Notify => 0x7fc0_0000,
            Self::Ignore => ERRNO,
            Self::Ebusy => ERRNO | 16,
            Self::Einval => ERRNO | 22,
            Self::Eacces => ERRNO | 13,
            Self::Eperm => ERRNO | 1,
            Self::Enoent => ERRNO | 2,
            Self::Enosys => ERRNO | 38,
            Self::Eopnotsupp => ERRNO | 95,
            Self::Eprotonosupport => ERRNO | 93,
            Self::Eafnosupport => ERRNO | 97,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u32,
    extends: Option<String>,
    otherwise: Option<Action>,
    #[serde(default)]
    constants: BTreeMap<String, u32>,
    rules: Vec<Rule<Written>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule<C = Condition> {
    pub calls: Vec<String>,
    #[serde(default = "Vec::new")]
    pub when: Vec<C>,
    pub then: Action,
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    arg: u8,
    mask: Option<String>,
    is: Option<Vec<String>>,
    has: Option<Vec<String>>,
    lacks: Option<Vec<String>>,
    only: Option<Vec<String>>,
}

/// A test of an argument's low 32 bits, which are all that the kernel reads of an `int`.
pub struct Condition {
    pub arg: u8,
    pub test: Test,
}

pub enum Test {
    OneOf { mask: u32, values: Vec<u32> },
    AnyBit(u32),
    NoBit(u32),
}

impl Written {
    fn resolve(&self, constants: &BTreeMap<String, u32>) -> Result<Condition, String> {
        let value = |name: &String| {
            constants.get(name).copied().ok_or_else(|| format!("no constant `{name}`"))
        };
        let bits = |names: &[String]| {
            names.iter().try_fold(0, |bits, name| value(name).map(|bit| bits | bit))
        };
        let test = match (self.arg, &self.mask, &self.is, &self.has, &self.lacks, &self.only) {
            (0..6, mask, Some(names), None, None, None) => Test::OneOf {
                mask: mask.as_ref().map_or(Ok(!0), value)?,
                values: names.iter().map(value).collect::<Result<_, _>>()?,
            },
            (0..6, None, None, Some(names), None, None) => Test::AnyBit(bits(names)?),
            (0..6, None, None, None, Some(names), None) => Test::NoBit(bits(names)?),
            (0..6, None, None, None, None, Some(names)) => Test::NoBit(!bits(names)?),
            _ => return Err("a condition is an `arg` from 0 to 5 and one test".into()),
        };
        Ok(Condition { arg: self.arg, test })
    }
}

#[derive(Default)]
pub struct Policy {
    pub rules: Vec<Rule>,
    /// For a call that no rule matches.
    pub otherwise: Action,
    constants: BTreeMap<String, u32>,
}

impl Policy {
    pub fn read(dir: &Path, name: &str) -> Result<Self, Box<dyn Error>> {
        let path = dir.join(name).with_extension("yaml");
        Self::parse(dir, &fs::read_to_string(&path)?)
            .map_err(|error| format!("{}: {error}", path.display()).into())
    }

    fn parse(dir: &Path, text: &str) -> Result<Self, Box<dyn Error>> {
        let file: File = serde_saphyr::from_str(text)?;
        if file.version != 1 {
            return Err("the only version is 1".into());
        }
        let mut policy = match &file.extends {
            Some(base) => Self::read(dir, base)?,
            None => Self::default(),
        };
        policy.otherwise = file.otherwise.unwrap_or(policy.otherwise);
        policy.constants.extend(file.constants);
        let architectures = architectures();
        let known = |call: &str| {
            architectures.iter().flat_map(|each| each.calls.values()).any(|name| *name == call)
        };
        for (index, Rule { calls, when, then, reason }) in file.rules.into_iter().enumerate() {
            if let Some(call) = calls.iter().find(|call| !known(call)) {
                return Err(format!("no system call `{call}`").into());
            }
            let when = when.iter().map(|condition| condition.resolve(&policy.constants));
            let when = when.collect::<Result<_, _>>()?;
            policy.rules.insert(index, Rule { calls, when, then, reason });
        }
        Ok(policy)
    }

    /// The rules that name a call, in the order in which they are tried.
    pub fn rules_for(&self, call: &str) -> impl DoubleEndedIterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.calls.iter().any(|name| name == call))
    }
}
