//! The calls that are hard to make on someone else's behalf.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{each_backend, protect, python, with_helpers};
use crate::filter::answering;
use crate::harness::{Fixture, Run, binary, each_user};

fn mode(site: &Fixture, path: &str) -> u32 {
    site.path(path).metadata().unwrap().mode() & 0o7777
}

#[test]
fn every_spelling_changes_a_plain_file_and_no_protected_one() {
    let code = "
changes = [
    lambda p: put(p, mode='a'),
    lambda p: put('/proc/self/fd/%d' % os.open(p, os.O_RDONLY)),
    lambda p: put('/proc/thread-self/cwd/sub/../' + p),
    lambda p: (os.symlink(os.path.abspath(p), f'{TMP}/{p}'), put(f'{TMP}/{p}')),
    lambda p: os.write(openat2(p, os.O_WRONLY, resolve=BENEATH), b'x'),
    lambda p: os.truncate(p, 1),
    lambda p: os.chmod(p, 0o600),
    lambda p: os.chmod(os.open(p, os.O_RDONLY), 0o640),
    lambda p: os.chown(p, -1, os.getgid()) if os.getuid() else os.utime(p),
    lambda p: os.utime(os.open(p, os.O_RDONLY), (1, 1)),
    lambda p: os.setxattr(p, 'user.key', b'value'),
    lambda p: os.link(p, p + '-link'),
    lambda p: (put('new'), os.rename('new', p)),
    lambda p: (put('new'), syscall(316 if os.uname().machine == 'x86_64' else 276, -100, b'new', -100, p.encode(), 2)),
    lambda p: (os.rename(p, 'moved'), put(p)),
    lambda p: os.unlink(p),
]
assert os.access('plain', os.W_OK) and os.access('.', os.W_OK) and not os.access('kept', os.W_OK)
for index, change in enumerate(changes):
    assert not fails(change, 'plain'), index
    assert fails(change, 'kept'), index";
    each_backend(|site| {
        protect(site);
        site.dir("sub");
        for flags in [&[][..], &["--trace"]] {
            site.file("plain", "plain");
            let changed = || site.path("kept").metadata().map(|it| (it.ctime(), it.ctime_nsec()));
            let before = changed().unwrap();
            python(site, flags, code).succeeded();
            assert_eq!((changed().unwrap(), site.has("plain")), (before, false));
            fs::remove_file(site.path("plain-link")).unwrap();
        }
    });
}

#[test]
fn the_kernels_own_errors_come_before_a_denial() {
    each_backend(|site| {
        protect(site);
        site.confined("mkdir -p locked && rm -f locked/absent && ! mkdir locked/new").succeeded();
        assert!(!site.has("locked/new"));
    });
}

#[test]
fn a_file_just_written_can_be_run() {
    each_backend(|site| {
        let code = "
program = open('/bin/true', 'rb').read()
for n in range(200):
    fd = os.open('out/program', os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755 if n % 2 else 0o644)
    os.write(fd, program)
    os.close(fd)
    n % 2 or os.chmod('out/program', 0o755)
    assert os.waitpid(os.posix_spawn('out/program', ['true'], {}), 0)[1] == 0
    os.unlink('out/program')";
        python(site.dir("out"), &[], code).succeeded();
    });
}

#[test]
fn streams_can_be_opened_by_name() {
    each_backend(|site| {
        site.confined(
            "{ echo one >/dev/stdout; echo two >>/dev/fd/1; } >log; echo three >/dev/stdout",
        )
        .succeeded()
        .prints("three\n");
        assert_eq!(site.read("log"), "one\ntwo\n");
    });
}

#[test]
fn new_files_get_the_tasks_umask_or_the_default_acl() {
    each_backend(|site| {
        let code = "
entry = lambda tag, rights: struct.pack('HHi', tag, rights, -1)
os.mkdir('shared')
os.setxattr('shared', 'system.posix_acl_default', b'\\2\\0\\0\\0' + entry(1, 7) + entry(4, 7) + entry(32, 0))
for umask in 0, 0o077:
    os.umask(umask)
    put(f'file{umask}'); os.mkdir(f'dir{umask}'); put(f'shared/{umask}')";
        python(site, &[], code).succeeded();
        let paths = ["file0", "dir0", "shared/0", "file63", "dir63", "shared/63"];
        assert_eq!(paths.map(|path| mode(site, path)), [0o666, 0o777, 0o660, 0o600, 0o700, 0o660]);
    });
}

#[test]
fn openat2_works_and_gains_nothing() {
    each_backend(|site| {
        site.file("sub/file", "inside").file("../outside/secret", "hunter2").link("link", "sub");
        let code = "
sub = openat2('sub', os.O_PATH | os.O_DIRECTORY, resolve=BENEATH)
print(os.read(openat2('/../file', os.O_RDONLY, resolve=IN_ROOT, dir=sub), 99).decode())
assert fails(openat2, '../link', os.O_RDONLY, resolve=BENEATH, dir=sub) == 'EXDEV'
assert fails(openat2, 'link/file', os.O_RDONLY, resolve=NO_SYMLINKS) == 'ELOOP'
assert fails(openat2, 'sub/file', os.O_RDONLY, mode=0o600) == 'EINVAL'
assert fails(openat2, '../outside/secret', os.O_RDONLY) in ('ENOENT', 'EACCES')
assert fails(openat2, '../outside/new', os.O_WRONLY | os.O_CREAT, 0o600)
for own in '/proc/self/environ', f'/proc/{os.getppid()}/environ', '/proc/self/mem':
    assert fails(openat2, own, os.O_RDONLY)
for dir in 'sub', TMP:
    assert fails(openat2, dir + '/set-id', os.O_WRONLY | os.O_CREAT, 0o4755) == 'EPERM'
    os.write(openat2(dir + '/new', os.O_WRONLY | os.O_CREAT, 0o640), b'new')
    assert os.stat(dir + '/new').st_mode == 0o100640";
        python(site, &[], code).succeeded().prints("inside\n");
        assert!(site.has("sub/new") && !site.has("sub/set-id") && !site.has("../outside/new"));
    });
}

#[test]
fn a_socket_is_bound_in_the_workspace_and_reached_by_its_own_address() {
    each_user(|site| {
        protect(site);
        let code = "
listener, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
assert fails(listener.bind, 'locked/socket')
listener.bind('socket')
listener.listen()
client.connect(listener.getsockname())
client.send(b'hello')
print(listener.accept()[0].recv(9).decode())";
        python(site, &[], code).succeeded().prints("hello\n");
        assert!(site.has("socket") && !site.has("locked/socket"));
    });
}

#[test]
fn a_process_that_is_not_dumpable_is_served() {
    each_backend(|site| {
        let code = "
assert libc.prctl(4, 0, 0, 0, 0) == 0
os.mkdir('dir')
os.chmod(os.open('file', os.O_WRONLY | os.O_CREAT, dir_fd=os.open('dir', os.O_PATH)), 0o604)";
        python(site, &[], code).succeeded();
        assert_eq!(mode(site, "dir/file"), 0o604);
    });
}

#[test]
fn nothing_is_renamed_or_linked_across_the_edge_of_the_workspace() {
    each_backend(|site| {
        site.file("file", "here");
        let code = "
put(TMP + '/file')
for call in os.rename, os.link:
    assert fails(call, 'file', TMP + '/new') == fails(call, TMP + '/file', 'new') == 'EXDEV'
    assert not fails(call, TMP + '/file', TMP + '/other') and not fails(os.rename, TMP + '/other', TMP + '/file')";
        python(site, &[], code).succeeded();
        assert!(site.has("file") && !site.has("new"));
    });
}

#[test]
fn a_file_with_a_link_elsewhere_is_copied_before_it_is_changed() {
    each_backend(|site| {
        site.file("../outside/store", "good");
        let names = "appended emptied cut chmodded touched relinked";
        site.unconfined(&format!("mkdir m; for n in {names}; do ln ../outside/store m/$n; done"))
            .succeeded();
        let state = || site.path("../outside/store").metadata().map(|it| (it.mode(), it.mtime()));
        let before = state().unwrap();
        let script = "cd m; echo ish >>appended; echo bad >emptied; chmod 700 chmodded
            python3 -c 'import os; os.truncate(\"cut\", 2)'; touch -c -d @1 touched
            ln relinked second; echo bad >second
            echo one >own; ln own twin; mv twin moved; echo two >>moved";
        site.confined(script).succeeded();
        assert_eq!((site.read("../outside/store").as_str(), state().unwrap()), ("good", before));
        let contents = ["appended", "emptied", "cut", "chmodded", "touched", "own"];
        assert_eq!(
            contents.map(|name| site.read(format!("m/{name}"))),
            ["goodish\n", "bad\n", "go", "good", "good", "one\ntwo\n"]
        );
        assert_eq!(mode(site, "m/chmodded"), 0o700);
        assert_eq!(fs::read_dir(site.path("m")).unwrap().count(), 9);
    });
}

const NARROWED: &str = "
if os.fork() == 0:
    narrow('.')
    put('top')
    narrow('open')
    put('open/file'); os.mkdir('open/dir')
    assert fails(put, 'shut/file') == fails(os.mkdir, 'shut/dir') == fails(os.unlink, 'shut/old') == 'EACCES'
    narrow('.')
    script = 'ulimit -x 5; echo >open/child; echo >shut/child'
    os._exit(subprocess.run(['bash', '-c', script]).returncode != 1)
assert os.wait()[1] == 0
put('shut/parent')";

fn check_narrowed(site: &Fixture) {
    site.dir("open").file("shut/old", "");
    python(site, &[], NARROWED).succeeded();
    for path in ["top", "open/file", "open/dir", "open/child", "shut/old", "shut/parent"] {
        assert!(site.has(path), "{path}");
    }
    assert_eq!(fs::read_dir(site.path("shut")).unwrap().count(), 2);
}

#[test]
fn a_process_that_narrows_itself_writes_only_what_its_own_rules_allow() {
    each_backend(check_narrowed);
}

#[test]
fn a_process_that_narrows_its_sockets_reaches_only_those_that_it_makes() {
    let code = "
import socket
def serve(name, kind):
    server = socket.socket(socket.AF_UNIX, kind); server.bind(name)
    if kind == socket.SOCK_STREAM: server.listen()
    return server
def reach(server): socket.socket(socket.AF_UNIX, server.type).connect(server.getsockname())
kinds = socket.SOCK_STREAM, socket.SOCK_DGRAM
before = [serve(f'\\0before{kind}', kind) for kind in kinds]
for server in before: reach(server)
syscall(446, syscall(444, struct.pack('QQQ', 0, 0, 1), 24, 0), 0)
for kind in kinds: reach(serve(f'\\0after{kind}', kind))
print(*(fails(reach, server) for server in before))";
    each_backend(|site| {
        if site.scopes {
            python(site, &[], code).succeeded().prints("EPERM EPERM\n");
        }
    });
}

#[test]
fn narrowing_holds_where_descriptors_cannot_be_copied() {
    answering(&[(libc::SYS_pidfd_getfd, None)], libc::EPERM, || {
        each_backend(check_narrowed);
    });
}

#[test]
fn a_nested_pinfold_writes_what_both_allow() {
    each_backend(|site| {
        site.dir("inner/out").file("other/file", "kept");
        let inner = with_helpers("put('out/file'); assert fails(put, '../other/file')");
        let pinfold = binary().to_str().unwrap();
        site.pinfold(&["exec", "--read", pinfold, "--", "env", "--chdir=inner", pinfold, "exec"])
            .args(["--", "python3", "-Ic", &inner])
            .ran()
            .succeeded();
        assert_eq!([site.read("inner/out/file"), site.read("other/file")], ["changed", "kept"]);
    });
}

#[test]
fn a_cached_file_is_linked_only_into_an_output_folder() {
    each_backend(|site| {
        site.file("requirements.txt", "").dir(".venv").dir("src");
        let code = "
cached = subprocess.check_output(['uv', 'cache', 'dir'], text=True).strip() + '/file'
put(cached, 'cached')
os.link(cached, '.venv/file')
assert fails(os.link, cached, 'src/file') == 'EXDEV'
print(os.stat(cached).st_nlink)
put('.venv/file')
print(open(cached).read())";
        python(site, &[], code).succeeded().prints("2\ncached\n");
        assert_eq!(site.read(".venv/file"), "changed");
    });
}

#[test]
fn a_linked_file_cannot_be_changed_through_the_cache_by_a_task_that_may_not_write_it() {
    each_backend(|site| {
        site.file("requirements.txt", "").dir(".venv").dir("src");
        let cached =
            "cached = subprocess.check_output(['uv', 'cache', 'dir'], text=True).strip() + '/file'";
        let link = format!("{cached}\nput(cached, 'cached')\nos.link(cached, '.venv/file')");
        let write =
            format!("{cached}\nos.chmod(cached, 0o777)\nput(cached)\nprint(open(cached).read())");
        for (flags, left) in [(&[][..], "changed"), (&["--write", "src"], "cached")] {
            site.unconfined("rm -f .venv/file").succeeded();
            python(site, &[], &link).succeeded();
            python(site, flags, &write).succeeded().prints("changed\n");
            assert_eq!(site.read(".venv/file"), left, "{flags:?}");
        }
    });
}

#[test]
fn nothing_outside_the_write_grants_can_be_emptied() {
    each_backend(|site| {
        site.file("kept", "text").file("open/file", "text").file("open/other", "text");
        let code = "
assert fails(os.truncate, 'kept', 0) and fails(os.open, 'kept', os.O_RDONLY | os.O_TRUNC)
own = os.path.expanduser('~/file')
put(own)
os.truncate(own, 1); os.truncate('open/file', 1)
print(os.stat(own).st_size)";
        python(site, &["--write", "open"], code).succeeded().prints("1\n");
        assert_eq!([site.read("kept"), site.read("open/file")], ["text", "t"]);
    });
}

#[test]
fn a_file_that_may_be_written_can_be_emptied_by_an_open_for_reading() {
    each_backend(|site| {
        let kept = site.home.join("kept");
        site.file(&kept, "text");
        let code = format!(
            "
flags = os.O_RDONLY | os.O_CREAT | os.O_TRUNC
for name in 'file', os.path.expanduser('~/file'), os.environ.get('TMPDIR', '/tmp') + '/file':
    os.open(name, flags, 0o600); put(name); os.open(name, flags)
    print(os.stat(name).st_size)
assert open({kept:?}).read() == 'text' and fails(os.open, {kept:?}, flags)
os.symlink({kept:?}, name + '-link')
assert fails(os.open, name + '-link', flags)"
        );
        python(site, &["--read", "~/kept"], &code).succeeded().prints("0\n0\n0\n");
        assert_eq!(site.read(&kept), "text");
    });
}

#[test]
fn the_private_copy_of_a_linked_file_keeps_its_holes() {
    each_backend(|site| {
        let make = "echo a > file; truncate -s 32M file; echo b >> file; truncate -s 64M file; ln file other";
        site.unconfined(make).succeeded();
        site.confined("echo c >> file").succeeded();
        site.unconfined("echo c >> other; cmp file other && test $(du -k file | cut -f1) -lt 1024")
            .succeeded();
    });
}
