//! With any one layer missing, the probes notice and the task never starts.
//!
//! The binary has no switch for this. It is started under a seccomp filter that answers the layer's
//! own system call with success and does nothing, as a broken kernel or container runtime might.

use serde_json::Value;

use crate::filter::Use;
use crate::filter::{answering, without_namespaces};
use crate::harness::old_landlock::kernel_abi;
use crate::harness::{Fixture, RunResult, each_backend, each_user, lacks_namespaces};

fn run(site: &Fixture) -> RunResult {
    site.contract("tasks:\n  t: {run: touch marker, safe_for_agent: true}\n");
    site.run(&["run", "t", "--agent", "--json"])
}

fn failed_cases(receipt: &Value) -> Vec<&str> {
    let cases = receipt["steps"][0]["probes"]["cases"].as_array().into_iter().flatten();
    cases
        .filter(|case| case["outcome"] == "fail")
        .filter_map(|case| case["name"].as_str())
        .collect()
}

#[test]
fn every_layer_passes_its_probes_before_a_task_starts() {
    each_backend(|site| {
        let receipt = run(site).succeeded().json();
        let step = &receipt["steps"][0];
        assert_eq!(step["probes"]["verdict"], "PASS");
        assert_eq!(step["guarantees"].as_object().unwrap().len(), 10);
        for guarantee in
            step["guarantees"].as_object().unwrap().keys().filter(|name| *name != "cleanup")
        {
            for kind in ["control", "assertion"] {
                let of_it = |case: &Value| {
                    case["kind"] == kind && case["name"].as_str().unwrap().starts_with(guarantee)
                };
                assert!(
                    step["probes"]["cases"].as_array().unwrap().iter().any(of_it),
                    "{guarantee} has no {kind}"
                );
            }
        }
        assert!(site.has("marker"));
    });
}

#[test]
fn a_layer_that_silently_does_nothing_is_caught() {
    if lacks_namespaces("it breaks the calls that build them") {
        return;
    }
    let layers: [(&[Use], &str); 7] = [
        (&[(libc::SYS_landlock_restrict_self, None)], "read: a file with no rule"),
        (&[(libc::SYS_seccomp, None)], "syscalls: an unlisted call"),
        (&[(libc::SYS_capset, None)], "syscalls: use a capability"),
        (&[(libc::SYS_mount_setattr, None)], "metadata: on a read-only mount"),
        (&[(libc::SYS_pivot_root, None), (libc::SYS_umount2, None)], "read: a host file"),
        (
            &[(libc::SYS_close_range, Some((2, libc::CLOSE_RANGE_CLOEXEC as u64)))],
            "environment: keep another descriptor",
        ),
        (
            &[(libc::SYS_unshare, Some((0, libc::CLONE_NEWIPC as u64)))],
            "processes: a host's shared memory",
        ),
    ];
    each_user(|site| {
        for (uses, probe) in layers {
            let receipt = answering(uses, 0, || run(site)).exits(125).json();
            assert!(!site.has("marker") && receipt["execution_started"] == false, "{receipt}");
            // With no filter the broker's controls fail too, and Landlock denies what a writable mount lets by.
            let spoils_more = [libc::SYS_seccomp, libc::SYS_mount_setattr].contains(&uses[0].0);
            // In the wrong root, a broker that judges sockets' paths cannot find its probe's.
            let misleads = uses[0].0 == libc::SYS_pivot_root && kernel_abi() < 9;
            let status = if spoils_more || misleads { "invalid" } else { "unsound" };
            assert_eq!(receipt["status"], status, "{receipt}");
            assert!(failed_cases(&receipt).contains(&probe), "{probe}: {receipt}");
        }
    });
}

#[test]
fn a_layer_that_breaks_halfway_stops_the_run() {
    let layers = [
        (libc::SYS_open_tree, libc::ENOMEM),
        (libc::SYS_landlock_add_rule, libc::ENOMEM),
        (libc::SYS_capset, libc::EPERM),
    ];
    each_backend(|site| {
        for (call, errno) in layers.into_iter().skip(usize::from(!site.namespaces)) {
            answering(&[(call, None)], errno, || run(site)).exits(125);
            assert!(!site.has("marker"));
        }
    });
}

#[test]
fn without_namespaces_a_layer_that_silently_does_nothing_is_caught() {
    each_user(|site| {
        for call in [libc::SYS_landlock_restrict_self, libc::SYS_seccomp] {
            without_namespaces(|| answering(&[(call, None)], 0, || run(site)))
                .exits(125)
                .says(r#""execution_started": false"#);
        }
    });
}

#[test]
fn a_control_that_fails_makes_the_verdict_invalid() {
    each_backend(|site| {
        let receipt =
            answering(&[(libc::SYS_utimensat, None)], libc::EROFS, || run(site)).exits(125).json();
        assert_eq!(
            (&receipt["status"], &receipt["steps"][0]["probes"]["verdict"]),
            (&"invalid".into(), &"INVALID".into())
        );
        assert!(!site.has("marker"));
    });
}
