import ctypes, errno, os, signal, socket, struct, subprocess, sys, threading, time

libc = ctypes.CDLL(None, use_errno=True)
TMP = os.environ.get("TMPDIR", "/tmp")
NO_SYMLINKS, BENEATH, IN_ROOT = 4, 8, 16


def syscall(*arguments):
    result = libc.syscall(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def fails(call, *arguments, **more):
    """The name of the errno, or None."""
    try:
        call(*arguments, **more)
    except OSError as error:
        return errno.errorcode[error.errno]


def put(path, text="changed", mode="w"):
    with open(path, mode) as file:
        file.write(text)


def openat2(path, flags, mode=0, resolve=0, dir=-100):
    return syscall(437, dir, path.encode(), struct.pack("QQQ", flags, mode, resolve), 24)


def narrow(*writable):
    """From here on, Landlock lets this thread write, remove and make files only beneath these."""
    rights = 1 << 1 | 1 << 5 | 1 << 7 | 1 << 8
    ruleset = syscall(444, struct.pack("Q", rights), 8, 0)
    for dir in writable:
        syscall(445, ruleset, 1, struct.pack("=Qi", rights, os.open(dir, os.O_PATH)), 0)
    syscall(446, ruleset, 0)
    os.close(ruleset)
