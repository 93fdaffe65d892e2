//! Stands in for other hosts, by starting the binary under a seccomp filter.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// A call, with the argument and value that select which uses of it are answered.
pub type Use = (i64, Option<(u8, u64)>);
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Pinfold makes its namespaces by `clone`. The tests' own come from `unshare`, which still works.
const NEW_NAMESPACES: Use = (libc::SYS_clone, Some((0, libc::CLONE_NEWNS as u64)));

/// Runs `act` on a thread whose children get `errno` from these calls. 0 is success.
pub fn answering<T: Send>(uses: &[Use], errno: i32, act: impl FnOnce() -> T + Send) -> T {
    under_rules(rules(uses), errno, act)
}

fn rules(uses: &[Use]) -> Rules {
    let rule = |(index, bits): (u8, u64)| {
        let condition = SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(bits),
            bits,
        );
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    };
    uses.iter().map(|(call, only)| (*call, only.map(rule).into_iter().collect())).collect()
}

/// As [`answering`], for the uses of each call that any of its rules selects.
pub fn under_rules<T: Send>(rules: Rules, errno: i32, act: impl FnOnce() -> T + Send) -> T {
    heed_the_switch();
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            filter_this_thread(rules, errno);
            act()
        });
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn filter_this_thread(rules: Rules, errno: i32) {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let answer = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, answer, architecture);
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    seccompiler::apply_filter(&program).unwrap();
}

/// As in a container with the default seccomp profile.
pub fn without_namespaces<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    answering(&[NEW_NAMESPACES], libc::EPERM, act)
}

/// Whether the whole suite is to run that way.
pub fn namespaces_are_off() -> bool {
    std::env::var_os("PINFOLD_TEST_NO_NAMESPACES").is_some()
}

/// If it is, takes namespaces from this thread for good.
pub fn heed_the_switch() {
    if namespaces_are_off() && has_namespaces() {
        filter_this_thread(rules(&[NEW_NAMESPACES]), libc::EPERM);
    }
}

/// False under [`without_namespaces`], on any thread that was started there.
#[allow(unsafe_code)]
pub fn has_namespaces() -> bool {
    let flags = (libc::CLONE_NEWNS | libc::CLONE_FS) as usize;
    // SAFETY: the kernel refuses these two flags together, so no process is made.
    unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
    std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}
