//! The system call filter on the real kernel: what it refuses, and the work that it must not break.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Fixture, each_backend};

/// Python that has `call(NAME, *arguments)`, which gives the name of the errno or `ok`.
fn program(site: &Fixture, body: &str) -> &'static str {
    let numbers = crate::bpf::calls().map(|[number, name, _]| format!("'{name}': {number},"));
    let prelude = "import ctypes, errno, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *arguments):
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    failed = libc.syscall(NUMBERS.get(name, name), *words) < 0
    return errno.errorcode[ctypes.get_errno()] if failed else 'ok'";
    site.file(
        "calls.py",
        format!("NUMBERS = {{{}}}\n{prelude}\n{body}", String::from_iter(numbers)),
    );
    "python3 calls.py"
}

fn mode(site: &Fixture, path: &str) -> u32 {
    site.path(path).metadata().unwrap().permissions().mode() & 0o7777
}

fn compile(site: &Fixture, source: &str, flags: &str) {
    site.file("main.c", source).confined(&format!("cc -g {flags} main.c -o main")).succeeded();
}

#[test]
fn refused_calls_fail_with_the_errno_that_libraries_expect() {
    // Outside, each of these does no harm, and gives another answer.
    let cases = [
        ("'clone3', 0, 0", "ENOSYS"),
        ("'io_uring_setup', 0, 0", "ENOSYS"),
        ("'keyctl', -1", "ENOSYS"),
        ("'pidfd_getfd', -1, 0, 0", "ENOSYS"),
        ("'clone', 0x10000200, 0, 0, 0, 0", "EPERM"),
        ("'unshare', 0x10000001", "EPERM"),
        ("'setns', -1, 0", "EPERM"),
        ("'mount', 0, 0, 0, 0, 0", "EPERM"),
        ("'ioctl', -1, 0x5412", "EPERM"),
        ("'ioctl', -1, 0x1_0000_5412", "EPERM"),
        ("'ioctl', -1, 0x541c", "EPERM"),
        ("'personality', 0x400000", "EPERM"),
        ("'socket', 17, 3, 0", "EAFNOSUPPORT"),
        ("'socket', 0x1_0000_0011, 3, 0", "EAFNOSUPPORT"),
        ("'socket', 16, 3, 15", "EPROTONOSUPPORT"),
        ("'setsockopt', -1, 6, 31, 0, 0", "ENOENT"),
    ];
    each_backend(|site| {
        let script =
            program(site, &cases.map(|(call, _)| format!("print(call({call}))\n")).concat());
        let (inside, outside) =
            (site.confined(script).succeeded(), site.unconfined(script).succeeded());
        assert_eq!(Vec::from_iter(inside.stdout.lines()), cases.map(|(_, errno)| errno));
        for ((call, errno), twin) in cases.iter().zip(outside.stdout.lines()) {
            assert_ne!(*errno, twin, "{call} fails alike with no sandbox");
        }
    });
}

#[test]
fn no_call_makes_a_set_id_file() {
    each_backend(|site| {
        let script = program(
            site,
            "for bit in 0o4000, 0o2000:
    mode = 0o755 | bit
    def made(name): return os.open(f'{name}{bit}', os.O_CREAT, 0o755)
    made('path'); call('fchmodat', -100, b'path%d' % bit, mode)
    made('new'); call('fchmodat2', -100, b'new%d' % bit, mode, 0)
    call('fchmod', made('descriptor'), mode)
    call('openat', -100, b'open%d' % bit, os.O_CREAT, mode)
    call('mknodat', -100, b'node%d' % bit, 0o100000 | mode, 0)
    assert call('mkdirat', -100, b'folder%d' % bit, mode) == 'ok'
    assert call('openat', -100, b'calls.py', os.O_RDONLY, mode) == 'ok'",
        );
        let count = "find . -perm /6000 ! -name 'new*' | wc -l";
        site.confined(script).succeeded();
        site.unconfined("find . -perm /6000").prints("");
        site.unconfined(&format!("rm -r *[0-9] && {script} && {count}")).prints("8\n");
    });
}

#[test]
fn archives_with_set_id_files_unpack_and_setgid_dirs_keep_working() {
    let site = Fixture::new();
    site.unconfined("touch tool && chmod 6755 tool && tar cf a.tar tool && rm tool").succeeded();
    site.confined("tar xf a.tar").succeeded();
    assert_eq!(mode(&site, "tool"), 0o755);

    site.unconfined("chmod g+s .").succeeded();
    site.confined("mkdir a && chmod g+w a && cp -a a b && ! chmod u+s tool").succeeded();
    assert_eq!([mode(&site, "b"), mode(&site, "tool")], [0o2775, 0o755]);
}

#[test]
fn threads_event_loops_and_interface_lists_work() {
    each_backend(|site| {
        let body = "import asyncio, multiprocessing, time
asyncio.run(asyncio.wait_for(asyncio.to_thread(time.sleep, 0.2), 30))
with multiprocessing.Manager() as manager: assert manager.list([1])[0] == 1
assert call('unshare', 0x600) == 'ok'";
        site.confined(program(site, body)).succeeded();
        let list = "node -p 'Object.keys(os.networkInterfaces()).join()'";
        let wanted = if site.namespaces { "lo\n".into() } else { site.unconfined(list).stdout };
        site.confined(list).prints(&wanted);
    });
}

#[test]
fn debuggers_and_sanitizers_work_on_their_own_children() {
    let site = Fixture::new();
    let leak = "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(41); }";
    compile(&site, leak, "-w -fsanitize=address");
    site.confined("setarch -R ./main").says("detected memory leaks");
    site.confined("gdb -nx -batch -ex 'break main' -ex run -ex 'print (int) abs(-42)' main")
        .says("= 42")
        .never_says("Error disabling address space randomization");
}

#[test]
fn a_nested_sandbox_takes_more_away() {
    let site = Fixture::new();
    let body = "import struct
ruleset = libc.syscall(NUMBERS['landlock_create_ruleset'], struct.pack('Q', 4), 8, 0)
assert call('landlock_restrict_self', ruleset, 0) == 'ok'
print(call('openat', -100, b'calls.py', 0))
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, NUMBERS['sync']), (6, 0, 0, 0x50005), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
assert call('seccomp', 1, 0, struct.pack('HP', 4, ctypes.addressof(code))) == 'ok'
print(call('sync'))";
    site.confined(program(&site, body)).prints("EACCES\nEIO\n");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_call_in_a_foreign_abi_kills_and_is_explained() {
    if crate::harness::lacks_namespaces("the filter that takes them away kills the control too") {
        return;
    }
    let site = Fixture::new();
    for (instruction, getpid) in [("int $0x80", 20), ("syscall", 0x4000_0027)] {
        let source = format!(
            r#"int main(void) {{ int n = {getpid}; asm volatile("{instruction}" : "+a"(n)); }}"#
        );
        compile(&site, &source, "");
        site.run(&["exec", "--", "./main"]).exits(128 + libc::SIGSYS).says("32-bit");
        site.unconfined("./main").succeeded();
    }
}
