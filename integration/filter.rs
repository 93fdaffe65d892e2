//! Stands in for other hosts, by starting the binary under a seccomp filter.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// A call, with the argument and value that select which uses of it are answered.
pub type Use = (i64, Option<(u8, u64)>);

/// Runs `act` on a thread whose children get `errno` from these calls. 0 is success.
pub fn answering<T: Send>(uses: &[Use], errno: i32, act: impl FnOnce() -> T + Send) -> T {
    let rule = |(index, bits): (u8, u64)| {
        let condition = SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(bits),
            bits,
        );
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    };
    let rules: BTreeMap<_, _> =
        uses.iter().map(|(call, only)| (*call, only.map(rule).into_iter().collect())).collect();
    under_rules(rules, errno, act)
}

/// The same, for the uses of each call that any of its rules selects.
pub fn under_rules<T: Send>(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    errno: i32,
    act: impl FnOnce() -> T + Send,
) -> T {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        architecture,
    );
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| seccompiler::apply_filter(&program).map(|()| act()).unwrap());
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// As in a container with the default seccomp profile.
pub fn without_namespaces<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    answering(&[(libc::SYS_clone, Some((0, libc::CLONE_NEWNS as u64)))], libc::EPERM, act)
}
