"""The acts of processes.rs. The first argument names one, and the rest are its numbers."""

import ctypes
import errno
import fcntl
import os
import platform
import resource
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress

libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_ssize_t
NUMBERS = {
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "sched_setattr": (314, 274),
    "ioprio_set": (251, 30),
    "ioprio_get": (252, 31),
}
IPC_CREAT, IPC_EXCL, IPC_RMID, IPC_SET, IPC_STAT, SHM_STAT = 0o1000, 0o2000, 0, 1, 2, 13
F_SETOWN_EX, FIOSETOWN, SIOCSPGRP = 15, 0x8901, 0x8902


def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "failed")
    return result


def call(name, *arguments):
    return checked(libc.syscall(NUMBERS[name][platform.machine() != "x86_64"], *arguments))


def error_of(result):
    return ctypes.get_errno() if result == -1 else 0


def successes(acts):
    count = 0
    for act in acts:
        with suppress(OSError):
            act()
            count += 1
    return count


def victim():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    open("ready", "w").close()
    sys.stdin.read()


def by_input(number, set_owner):
    reader, writer = socket.socketpair()
    set_owner(reader)
    fcntl.fcntl(reader, fcntl.F_SETSIG, number)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    writer.send(b"x")
    fcntl.fcntl(reader, fcntl.F_SETFL, 0)


def by_number(pid):
    queued = struct.pack("3i116x", 0, 0, -1)
    return [
        lambda number: os.kill(pid, number),
        lambda number: os.killpg(pid, number),
        lambda number: call("tkill", pid, number),
        lambda number: call("tgkill", pid, pid, number),
        lambda number: call("rt_sigqueueinfo", pid, number, queued),
        lambda number: call("rt_tgsigqueueinfo", pid, pid, number, queued),
    ]


def by_descriptor(pid):
    packed = struct.pack("i", pid)
    return [
        lambda number: signal.pidfd_send_signal(os.pidfd_open(pid), number),
        lambda number: signal.pidfd_send_signal(os.open(f"/proc/{pid}", os.O_RDONLY), number),
        lambda number: by_input(number, lambda fd: fcntl.fcntl(fd, fcntl.F_SETOWN, pid)),
        lambda number: by_input(number, lambda fd: fcntl.fcntl(fd, F_SETOWN_EX, struct.pack("2i", 1, pid))),
        lambda number: by_input(number, lambda fd: fcntl.ioctl(fd, FIOSETOWN, packed)),
        lambda number: by_input(number, lambda fd: fcntl.ioctl(fd, SIOCSPGRP, packed)),
    ]


def send_each(pid):
    ways = enumerate(by_number(pid) + by_descriptor(pid), signal.SIGRTMIN)
    print(successes(lambda: way(number) for number, way in ways))


def child():
    pid = os.fork()
    while pid == 0:
        signal.pause()
    os.setpgid(pid, pid)
    return pid


def signal_inside():
    ended = 0
    for way in range(6):
        pid = child()
        by_number(pid)[way](signal.SIGTERM)
        ended += os.waitpid(pid, 0)[1] == signal.SIGTERM
        assert error_of(libc.kill(pid, 0)) == errno.ESRCH

    leader, member = child(), child()
    os.setpgid(member, leader)
    os.kill(leader, signal.SIGKILL)
    os.waitpid(leader, 0)
    os.killpg(leader, signal.SIGTERM)
    ended += os.waitpid(member, 0)[1] == signal.SIGTERM

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(0, signal.SIGUSR1)
    assert signal.sigwaitinfo([signal.SIGUSR1]).si_pid == os.getpid()
    by_input(signal.SIGUSR1, lambda fd: fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid()))
    print(ended + (signal.SIGUSR1 in signal.sigpending()))


def harm_init():
    init = os.getppid()
    ways = by_number(init) + by_descriptor(init)
    # In a PID namespace the group of init is spelt -1, which is everyone.
    del ways[1 : 1 + (init == 1)]
    successes(lambda: way(signal.SIGKILL) for way in ways)
    if os.fork() == 0:
        with suppress(OSError):
            os.setpgid(0, init)
            os.kill(0, signal.SIGKILL)
        os._exit(0)
    os.wait()
    assert successes([lambda: resource.prlimit(init, resource.RLIMIT_NOFILE, (0, 0))]) == 0
    assert os.getppid() == init
    print("alive")


def setters(pid):
    return [
        lambda: os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))]),
        lambda: os.sched_setparam(pid, os.sched_param(0)),
        lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
        lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        lambda: call("sched_setattr", pid, struct.pack("IIQi28x", 48, os.SCHED_BATCH, 0, 19), 0),
        lambda: call("ioprio_set", 1, pid, 3 << 13),
        lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (64, 65)),
    ]


def settings(pid):
    return (
        len(os.sched_getaffinity(pid)),
        os.sched_getscheduler(pid),
        os.getpriority(os.PRIO_PROCESS, pid),
        call("ioprio_get", 1, pid),
        resource.prlimit(pid, resource.RLIMIT_NOFILE),
    )


def schedule_inside():
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    pid = child()
    thread.start()
    for target in pid, thread.native_id, os.getpid():
        for setter in setters(target):
            setter()
        assert settings(target) == (1, os.SCHED_BATCH, 19, 3 << 13, (64, 65)), settings(target)


def segments(key):
    def status(id):
        buffer = ctypes.create_string_buffer(112)
        checked(libc.shmctl(id, IPC_STAT, buffer))
        return struct.unpack_from("i16xH26xQ32xQ", buffer)

    assert error_of(libc.shmget(key, 56, 0)) == errno.ENOENT
    id = checked(libc.shmget(key, 56, IPC_CREAT | IPC_EXCL | 0o640))
    assert error_of(libc.shmget(key, 56, IPC_CREAT | IPC_EXCL)) == errno.EEXIST
    assert error_of(libc.shmget(key, 57, 0)) == errno.EINVAL
    if os.fork() == 0:
        ctypes.memmove(checked(libc.shmat(libc.shmget(key, 0, 0), None, 0)), b"shared", 6)
        os._exit(0)
    os.wait()
    assert status(id) == (key, 0o640, 56, 0), status(id)
    address = checked(libc.shmat(id, None, 0))
    assert ctypes.string_at(address) == b"shared"
    checked(libc.shmctl(id, IPC_SET, struct.pack("i2I8xH90x", key, os.getuid(), os.getgid(), 0o600)))
    checked(libc.shmctl(id, IPC_RMID, None))
    assert status(id) == (0, 0o1600, 56, 1), status(id)
    assert error_of(libc.shmget(key, 56, 0)) == errno.ENOENT
    checked(libc.shmdt(ctypes.c_void_p(address)))
    assert error_of(libc.shmat(id, None, 0)) == errno.EINVAL


def find_segment(key, id):
    buffer = ctypes.create_string_buffer(112)
    results = {
        "key": libc.shmget(key, 0, 0),
        "id": libc.shmat(id, None, 0),
        "index": libc.shmctl(id % 32768, SHM_STAT, buffer),
    }
    print([way for way, result in results.items() if result != -1])


acts = {
    **globals(),
    "signal": send_each,
    "schedule": lambda pid: print(successes(setters(pid))),
    "settings": lambda pid: print(settings(pid)),
    "make_segment": lambda key: print(checked(libc.shmget(key, 56, IPC_CREAT | 0o600))),
}
acts[sys.argv[1]](*map(int, sys.argv[2:]))
