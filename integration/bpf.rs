//! The compiled filters, for both architectures, against seccompiler's reading of the same rules.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use policy::{Action, Architecture, Condition, FILTERS, Policy, Rule, Test, architectures};
use tree::{AND, IF_ANY_BIT, IF_AT_LEAST, IF_EQUAL, Instruction, LOAD, RETURN};

#[path = "../build/seccomp/policy.rs"]
mod policy;
#[path = "../build/seccomp/tree.rs"]
mod tree;

const CALLS: &str = include_str!(concat!(env!("OUT_DIR"), "/task.calls"));

/// The number and name of each call of this architecture, and why a task is refused it.
pub fn calls() -> impl Iterator<Item = [&'static str; 3]> {
    CALLS.lines().map(|line| Vec::from_iter(line.split('\t')).try_into().unwrap())
}

fn dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("bpf")
}

fn each_filter(test: impl Fn(&str, &Policy, &Architecture, &[Instruction])) {
    for &name in FILTERS {
        let policy = Policy::read(&dir(), name).unwrap();
        for architecture in architectures() {
            test(name, &policy, &architecture, &tree::compile(&policy, &architecture));
        }
    }
}

/// Runs a filter. Without arguments it gives up on reading one, as the kernel's cache does.
fn run(program: &[Instruction], tag: u32, number: u32, args: Option<[u64; 6]>) -> Option<u32> {
    let (mut next, mut held) = (0, 0);
    loop {
        let (code, yes, no, constant) = program[next];
        let jump = |holds| usize::from(if holds { yes } else { no });
        next += 1;
        match (code, constant) {
            (LOAD, tree::NUMBER) => held = number,
            (LOAD, tree::ARCHITECTURE) => held = tag,
            (LOAD, at) => {
                held = (args?[(at - tree::ARGUMENTS) as usize / 8] >> (at % 8 * 8)) as u32
            }
            (AND, _) => held &= constant,
            (IF_EQUAL, _) => next += jump(held == constant),
            (IF_AT_LEAST, _) => next += jump(held >= constant),
            (IF_ANY_BIT, _) => next += jump(held & constant != 0),
            (RETURN, _) => return Some(constant),
            (0x05, _) => next += constant as usize,
            _ => panic!("unknown instruction {code:#x}"),
        }
    }
}

/// seccompiler's program for one rule, which allows exactly the calls that the rule matches.
fn reference(rule: &Rule, architecture: &Architecture) -> Vec<Instruction> {
    let mut choices = vec![Vec::new()];
    for Condition { arg, test } in &rule.when {
        let masked = |mask: u32, value: u32| {
            let operator = SeccompCmpOp::MaskedEq(mask.into());
            SeccompCondition::new(*arg, SeccompCmpArgLen::Dword, operator, value.into()).unwrap()
        };
        let any: Vec<_> = match test {
            Test::OneOf { mask, values } => values.iter().map(|is| masked(*mask, *is)).collect(),
            Test::NoBit(bits) => vec![masked(*bits, 0)],
            Test::AnyBit(bits) => {
                let each = (0..32).map(|shift| 1 << shift).filter(|bit| bits & bit != 0);
                each.map(|bit| masked(bit, bit)).collect()
            }
        };
        let extend = |all: &Vec<_>| {
            any.iter().map(|one| [&all[..], std::slice::from_ref(one)].concat()).collect::<Vec<_>>()
        };
        choices = choices.iter().flat_map(extend).collect();
    }
    let choices: Vec<_> =
        choices.into_iter().filter_map(|all| SeccompRule::new(all).ok()).collect();
    let calls =
        architecture.calls.iter().filter(|(_, name)| rule.calls.iter().any(|is| is == *name));
    let calls = calls.map(|(number, _)| (i64::from(*number), choices.clone())).collect();
    let target = architecture.name.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Trap, SeccompAction::Allow, target);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    program.iter().map(|each| (each.code, each.jt, each.jf, each.k)).collect()
}

/// Values on and beside every boundary that the rules draw.
fn telling_values(policy: &Policy) -> Vec<u32> {
    let mut values: BTreeSet<u32> = (0..32).map(|shift| 1 << shift).chain([0, 0o6755]).collect();
    for condition in policy.rules.iter().flat_map(|rule| &rule.when) {
        if let Test::OneOf { values: listed, .. } = &condition.test {
            values.extend(listed.iter().flat_map(|is| [*is, is ^ 1, is | 0x80000]));
        }
    }
    values.into_iter().collect()
}

#[test]
fn every_call_number_is_decided_as_seccompiler_decides_it() {
    each_filter(|name, policy, architecture, program| {
        let mut random = fastrand::Rng::with_seed(1);
        let values = telling_values(policy);
        let references: Vec<_> =
            policy.rules.iter().map(|rule| reference(rule, architecture)).collect();
        let mut deciding = BTreeSet::new();
        for number in 0..1024 {
            let call = architecture.calls.get(&number).unwrap_or(&"");
            let conditions: Vec<_> = policy.rules_for(call).flat_map(|rule| &rule.when).collect();
            for _ in 0..=conditions.len() * 200 {
                let mut args = [(); 6].map(|()| *random.choice(&values).unwrap());
                for Condition { arg, test } in &conditions {
                    if let (Test::OneOf { values, .. }, true) = (test, random.bool()) {
                        args[usize::from(*arg)] = *random.choice(values).unwrap();
                    }
                }
                let args = Some(args.map(|low| u64::from(low) | random.u64(..) << 32));
                let decide = |program: &[_]| run(program, architecture.tag, number, args).unwrap();
                let first =
                    references.iter().position(|rule| decide(rule) == Action::Allow.value());
                let wanted = first.map_or(policy.otherwise, |index| policy.rules[index].then);
                assert_eq!(decide(program), wanted.value(), "{name}: {number} {call} {args:x?}");
                deciding.extend(first);
            }
        }
        if (name, architecture.name) == ("task", "x86_64") {
            assert_eq!(deciding.len(), policy.rules.len(), "a rule never decided: {deciding:?}");
        }
    });
}

#[test]
fn a_call_without_conditions_is_decided_from_its_number_alone() {
    each_filter(|_, policy, architecture, program| {
        for (number, call) in &architecture.calls {
            let constant = policy.rules_for(call).all(|rule| rule.when.is_empty());
            assert_eq!(run(program, architecture.tag, *number, None).is_some(), constant, "{call}");
        }
    });
}

#[test]
fn foreign_abis_kill_and_a_cancelled_call_does_not() {
    each_filter(|_, policy, architecture, program| {
        let (i386, arm) = (0x4000_0003, 0x4000_0028);
        for number in 0..1024 {
            for (tag, bit) in [(i386, 0), (arm, 0), (architecture.tag, 0x4000_0000)] {
                assert_eq!(run(program, tag, number | bit, None), Some(Action::Kill.value()));
            }
        }
        assert_eq!(run(program, architecture.tag, !0, None), Some(policy.otherwise.value()));
    });
}

#[test]
fn the_binary_holds_these_filters_and_their_reasons() {
    let binary = fs::read(crate::harness::binary()).unwrap();
    each_filter(|name, _, architecture, program| {
        let held: &[libc::sock_filter] = match name {
            "task" => &include!(concat!(env!("OUT_DIR"), "/task.bpf.rs")),
            "setgid-workspace" => &include!(concat!(env!("OUT_DIR"), "/setgid-workspace.bpf.rs")),
            _ => return,
        };
        let same =
            held.iter().map(|each| (each.code, each.jt, each.jf, each.k)).eq(program.to_vec());
        assert_eq!(same, architecture.name == std::env::consts::ARCH);
        let bytes = held.iter().flat_map(|it| {
            [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat()
        });
        assert!(memchr::memmem::find(&binary, &Vec::from_iter(bytes)).is_some(), "{name}");
    });
    assert!(memchr::memmem::find(&binary, CALLS.as_bytes()).is_some());
    let call = |number: i64| calls().find(|[it, ..]| *it == number.to_string()).unwrap();
    assert_eq!(call(libc::SYS_read)[1..], ["read", ""]);
    assert!(call(libc::SYS_keyctl)[2].contains("keyrings"));
}

fn disassemble(program: &[Instruction], architecture: &Architecture) -> String {
    let target = |index: usize| match program[index] {
        (RETURN, .., value) => action(value),
        _ => index.to_string(),
    };
    let mut holds_number = vec![false; program.len()];
    let mut text = String::new();
    for (index, &(code, yes, no, constant)) in program.iter().enumerate() {
        let [yes, no] = [yes, no].map(|offset| index + 1 + usize::from(offset));
        let operand = match architecture.calls.get(&constant) {
            Some(call) if holds_number[index] => format!("{constant} ({call})"),
            _ => format!("{constant:#x}"),
        };
        let jump =
            |test| format!("{test:<6}{operand:<32}then {:<11}else {}", target(yes), target(no));
        let line = match (code, constant) {
            (LOAD, tree::NUMBER) => "ld    number".to_owned(),
            (LOAD, tree::ARCHITECTURE) => "ld    architecture".to_owned(),
            (LOAD, at) => format!("ld    argument {}", (at - tree::ARGUMENTS) / 8),
            (AND, _) => format!("and   {operand}"),
            (IF_EQUAL, _) => jump("jeq"),
            (IF_AT_LEAST, _) => jump("jge"),
            (IF_ANY_BIT, _) => jump("jset"),
            _ => format!("ret   {}", action(constant)),
        };
        text += &format!("{index:3}  {line}\n");
        if code != RETURN {
            let number = if code == LOAD { constant == tree::NUMBER } else { holds_number[index] };
            (holds_number[yes], holds_number[no]) = (number, number);
        }
    }
    text
}

fn action(value: u32) -> String {
    match value {
        libc::SECCOMP_RET_ALLOW => "allow".to_owned(),
        libc::SECCOMP_RET_USER_NOTIF => "notify".to_owned(),
        libc::SECCOMP_RET_KILL_PROCESS => "kill".to_owned(),
        _ => format!("errno {}", value ^ libc::SECCOMP_RET_ERRNO),
    }
}

#[test]
fn the_disassembly_is_current() {
    each_filter(|name, _, architecture, program| {
        let path = dir().join(format!("compiled/{name}.{}.txt", architecture.name));
        let text = disassemble(program, architecture);
        if std::env::var_os("UPDATE_DISASSEMBLY").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let current = fs::read_to_string(&path).unwrap() == text;
        assert!(current, "run `UPDATE_DISASSEMBLY=1 cargo test --test integration bpf`");
    });
}
