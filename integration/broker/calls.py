"""Makes seeded random file calls in the working directory, and prints what each one gave.

Usage: calls.py SEED COUNT. The same seed on the same tree prints the same lines.
"""

import ctypes
import errno
import os
import random
import socket
import stat
import sys

seed, count = map(int, sys.argv[1:3])
dice = random.Random(seed)
pick = dice.choice
libc = ctypes.CDLL(None, use_errno=True)
TOP = os.getcwd()
NAMES = ["a", "b", "c", "d", "e (deleted)"]
MODES = [0o777, 0o755, 0o755, 0o700, 0o700, 0o666, 0o644, 0o600, 0o500, 0o444, 0o1777]
OPEN_FLAGS = [os.O_CREAT] * 4 + [os.O_TRUNC, os.O_EXCL, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY]
AT_FDCWD, AT_SYMLINK_FOLLOW = -100, 0x400
SYS_OPENAT2 = 437


class Skip(Exception):
    pass


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def spelling():
    parts = [pick(NAMES) for _ in range(pick([1, 1, 1, 1, 2, 2, 3]))]
    if dice.random() < 0.1:
        parts.insert(dice.randrange(len(parts) + 1), pick([".", ".."]))
    return "/".join(parts) + ("/" if dice.random() < 0.06 else "")


def path():
    """No call may reach the top directory itself, or pass outside it."""
    text = spelling()
    parts = text.rstrip("/").split("/")
    steps = [os.path.realpath("/".join(parts[: n + 1])) for n in range(len(parts))]
    if steps[-1] == TOP or any(not (step + "/").startswith(TOP + "/") for step in steps):
        raise Skip
    said.append(text)
    return pick(["", "", "", TOP + "/", "/proc/self/cwd/"]) + text


def note(value):
    said.append(oct(value))
    return value


def use(fd):
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            return "special"
        os.write(fd, b"%d;" % number)
        if dice.random() < 0.2:
            os.fchmod(fd, note(pick(MODES)))
        return oct(os.fstat(fd).st_mode), os.fstat(fd).st_size
    finally:
        os.close(fd)


def open_flags():
    flags = pick([os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for _ in range(3):
        flags |= pick(OPEN_FLAGS + [0, 0])
    return note(flags)


def write():
    return use(os.open(path(), open_flags(), note(pick(MODES))))


def write_by_openat2():
    flags = open_flags()
    how = (ctypes.c_uint64 * 3)(flags, pick(MODES) if flags & os.O_CREAT else 0, 0)
    name = path()
    if not name.startswith("/proc"):
        how[2] = note(pick([0, 0x4, 0x8]))
    return use(checked(libc.syscall(SYS_OPENAT2, AT_FDCWD, name.encode(), how, ctypes.c_size_t(24))))


def write_in_dir():
    dir = os.open(path(), os.O_PATH | os.O_DIRECTORY)
    try:
        name = pick(NAMES)
        return use(os.open(name, open_flags() | os.O_NOFOLLOW, 0o666, dir_fd=dir))
    finally:
        os.close(dir)


def write_through_proc():
    held = os.open(path(), os.O_PATH)
    try:
        return use(os.open(f"/dev/fd/{held}", os.O_WRONLY | os.O_NONBLOCK | os.O_APPEND))
    finally:
        os.close(held)


def link_unnamed():
    name = path().encode()
    fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, note(pick(MODES)))
    try:
        os.write(fd, b"unnamed")
        checked(libc.linkat(AT_FDCWD, b"/proc/self/fd/%d" % fd, AT_FDCWD, name, AT_SYMLINK_FOLLOW))
    finally:
        os.close(fd)


def read():
    fd = os.open(path(), os.O_RDONLY | os.O_NONBLOCK)
    try:
        mode = os.fstat(fd).st_mode
        return oct(mode), sorted(os.listdir(fd)) if stat.S_ISDIR(mode) else os.read(fd, 99)
    finally:
        os.close(fd)


def skip_if_shut(error):
    if error.errno == errno.EACCES:
        raise Skip


def rename():
    old, new = path().encode(), path().encode()
    # Kernels differ on which of two errors comes first here.
    if (old.endswith(b"/") or new.endswith(b"/")) and not os.path.isdir(old.rstrip(b"/")):
        raise Skip
    # The broker moves no directory that it cannot look through for protected names.
    for dir, _, _ in (*os.walk(old, onerror=skip_if_shut), *os.walk(new, onerror=skip_if_shut)):
        if not os.access(dir, os.X_OK):
            raise Skip
    checked(libc.renameat2(AT_FDCWD, old, AT_FDCWD, new, note(pick([0, 0, 1, 2]))))


def link():
    old, new = path().encode(), path().encode()
    checked(libc.linkat(AT_FDCWD, old, AT_FDCWD, new, note(pick([0, AT_SYMLINK_FOLLOW]))))


def symlink():
    target = pick(["", "", "", "../"]) + pick(NAMES) + pick(["", "", "", "/", "/a"])
    said.append(target)
    os.symlink(target, path())


def set_owner():
    # Where root has no user namespace, the filter lets every chown succeed.
    name = path()
    os.lstat(name)
    os.lchown(name, os.getuid(), pick([-1, os.getgid()]))


def set_times():
    name, follow = path(), dice.random() < 0.7
    os.utime(name, ns=(number, number), follow_symlinks=follow)
    return os.stat(name, follow_symlinks=follow).st_mtime_ns


def set_attribute():
    name = path()
    os.setxattr(name, "user.key", b"%d" % number)
    value = os.getxattr(name, "user.key")
    os.removexattr(name, "user.key")
    return value


def bind():
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path())


CALLS = [
    (8, "write", write),
    (2, "openat2", write_by_openat2),
    (2, "write in", write_in_dir),
    (1, "reopen", write_through_proc),
    (1, "tmpfile", link_unnamed),
    (4, "read", read),
    (8, "mkdir", lambda: os.mkdir(path(), note(pick(MODES[:5])))),
    (1, "mkfifo", lambda: os.mkfifo(path(), note(pick(MODES)))),
    (1, "bind", bind),
    (3, "symlink", symlink),
    (3, "link", link),
    (8, "unlink", lambda: os.unlink(path())),
    (4, "rmdir", lambda: os.rmdir(path())),
    (7, "rename", rename),
    (2, "truncate", lambda: os.truncate(path(), note(dice.randrange(9)))),
    (3, "chmod", lambda: os.chmod(path(), note(pick(MODES)))),
    (1, "chown", set_owner),
    (2, "utimes", set_times),
    (1, "xattr", set_attribute),
    (2, "access", lambda: checked(libc.access(path().encode(), note(pick([2, 3, 6]))))),
    (1, "umask", lambda: os.umask(note(pick([0, 0o002, 0o022, 0o022, 0o077]))) and None),
]

os.umask(0o022)
for number in range(count):
    # Each call has dice of its own, so that one that fails early does not shift the rest.
    dice.seed(seed << 32 | number)
    [(_, name, call)] = dice.choices(CALLS, [weight for weight, *_ in CALLS])
    said = []
    try:
        result = f"ok {call()}"
    except Skip:
        continue
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(number, name, said, result, flush=True)
