# The system calls of a confined task. For each call the first rule that matches decides, and a
# call that no rule matches fails with ENOSYS. README.md describes the keys.
version: 1

constants:
  ADDR_NO_RANDOMIZE: 0x40000
  AF_INET: 2
  AF_INET6: 10
  AF_NETLINK: 16
  AF_UNIX: 1
  CLONE_FILES: 0x400
  CLONE_FS: 0x200
  CLONE_NEWCGROUP: 0x2000000
  CLONE_NEWIPC: 0x8000000
  CLONE_NEWNET: 0x40000000
  CLONE_NEWNS: 0x20000
  CLONE_NEWPID: 0x20000000
  CLONE_NEWUSER: 0x10000000
  CLONE_NEWUTS: 0x4000000
  CLONE_SYSVSEM: 0x40000
  INIT: 1
  IPPROTO_IP: 0
  IPPROTO_TCP: 6
  IPPROTO_UDP: 17
  NETLINK_ROUTE: 0
  NETLINK_SOCK_DIAG: 4
  O_CREAT: 0x40
  O_TMPFILE: 0x400000 # without its O_DIRECTORY bit
  PER_LINUX32: 8
  PER_QUERY: 0xffffffff
  SELF: 0
  SOCK_DGRAM: 2
  SOCK_STREAM: 1
  SOCK_TYPE_MASK: 0xf
  S_ISGID: 0x400
  S_ISUID: 0x800
  TCP_ULP: 31
  TIOCLINUX: 0x541c
  TIOCSETD: 0x5423
  TIOCSTI: 0x5412
  UNAME26: 0x20000

rules:
  # Calls that depend on their arguments

  - calls: [clone]
    when:
      - arg: 0
        has: [CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS]
    then: EPERM
    reason: a new namespace would hand the task capabilities, and the kernel code behind them
  - calls: [unshare]
    when: [{arg: 0, only: [CLONE_FILES, CLONE_FS, CLONE_SYSVSEM]}]
    then: allow
    reason: a thread may take its own descriptor table or working folder
  - calls: [unshare, setns]
    then: EPERM
    reason: a task stays in the namespaces that it was given

  - calls: [socket, socketpair]
    when: [{arg: 0, is: [AF_UNIX]}]
    then: allow
    reason: build workers talk over Unix sockets, and the host's are absent from the task's root
  - calls: [socket]
    when:
      - {arg: 0, is: [AF_INET, AF_INET6]}
      - {arg: 1, mask: SOCK_TYPE_MASK, is: [SOCK_STREAM, SOCK_DGRAM]}
      - {arg: 2, is: [IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP]}
    then: allow
    reason: TCP and UDP reach only the task's own network namespace
  - calls: [socket]
    when: [{arg: 0, is: [AF_NETLINK]}, {arg: 2, is: [NETLINK_ROUTE, NETLINK_SOCK_DIAG]}]
    then: allow
    reason: programs list the interfaces and the sockets of the task's own network namespace this way
  - calls: [socket]
    when: [{arg: 0, is: [AF_INET, AF_INET6, AF_NETLINK]}]
    then: EPROTONOSUPPORT
    reason: only TCP, UDP and two kinds of netlink are open; clients of MPTCP and audit fall back
  - calls: [socket, socketpair]
    then: EAFNOSUPPORT
    reason: other socket families cross namespaces (vsock) or load little-used kernel code (AF_ALG)
  - calls: [setsockopt]
    when: [{arg: 1, is: [IPPROTO_TCP]}, {arg: 2, is: [TCP_ULP]}]
    then: ENOENT
    reason: kernel TLS and its kin are large and optional, and libraries fall back when they are absent

  - calls: [ioctl]
    when: [{arg: 1, is: [TIOCSTI, TIOCLINUX, TIOCSETD]}]
    then: EPERM
    reason: a task may not type into a terminal or load a line discipline

  - calls: [chmod, fchmod, creat, mknod]
    when: [{arg: 1, has: [S_ISUID, S_ISGID]}]
    then: EPERM
    reason: &set-id a set-id file would keep the user's identity for whoever runs it after the task
  - calls: [fchmodat, fchmodat2, mknodat]
    when: [{arg: 2, has: [S_ISUID, S_ISGID]}]
    then: EPERM
    reason: *set-id
  - calls: [open]
    when: [{arg: 2, has: [S_ISUID, S_ISGID]}, {arg: 1, has: [O_CREAT, O_TMPFILE]}]
    then: EPERM
    reason: *set-id
  - calls: [openat]
    when: [{arg: 3, has: [S_ISUID, S_ISGID]}, {arg: 2, has: [O_CREAT, O_TMPFILE]}]
    then: EPERM
    reason: *set-id

  - calls: [prlimit64]
    when: [{arg: 0, is: [INIT]}]
    then: EPERM
    reason: the kernel lets a user limit any of its processes, and a starved init could not keep watch

  - calls: [get_robust_list]
    when: [{arg: 0, is: [SELF]}]
    then: allow
    reason: musl asks for a thread's own list before it makes a robust mutex

  - calls: [personality]
    when: [{arg: 0, only: [ADDR_NO_RANDOMIZE, PER_LINUX32, UNAME26]}]
    then: allow
    reason: debuggers and sanitizers turn address randomisation off, and setarch changes uname
  - calls: [personality]
    when: [{arg: 0, is: [PER_QUERY]}]
    then: allow
    reason: this value only reads
  - calls: [personality]
    then: EPERM
    reason: the other personalities make data executable or map page zero

  # Calls that are allowed

  - calls: [read, write, readv, writev, pread64, pwrite64, preadv, pwritev, preadv2, pwritev2, lseek,
            sendfile, splice, tee, copy_file_range, readahead, fadvise64, fallocate, ftruncate, fsync,
            fdatasync, sync, syncfs, sync_file_range, flock, fcntl, ioctl, close, close_range, dup,
            dup2, dup3, pipe, pipe2, getdents, getdents64]
    then: allow
    reason: they act on descriptors that the task already holds
  - calls: [open, openat, creat, stat, lstat, fstat, newfstatat, fstatat, statx, statfs, fstatfs, access,
            faccessat, faccessat2, readlink, readlinkat, getcwd, chdir, fchdir, umask, truncate, rename,
            renameat, renameat2, link, linkat, symlink, symlinkat, unlink, unlinkat, rmdir, mknod,
            mknodat, inotify_init, inotify_init1, inotify_add_watch, inotify_rm_watch]
    then: allow
    reason: the mounts and Landlock decide which paths they reach
  - calls: [mkdir, mkdirat]
    then: allow
    reason: the kernel itself drops set-id bits from a new folder's mode
  - calls: [chmod, fchmod, fchmodat, fchmodat2, chown, fchown, lchown, fchownat, utime, utimes,
            futimesat, utimensat, setxattr, lsetxattr, fsetxattr, setxattrat, getxattr, lgetxattr,
            fgetxattr, getxattrat, listxattr, llistxattr, flistxattr, listxattrat, removexattr,
            lremovexattr, fremovexattr, removexattrat]
    then: allow
    reason: read-only mounts keep metadata outside the grants from changing
  - calls: [poll, ppoll, select, pselect6, epoll_create, epoll_create1, epoll_ctl, epoll_wait,
            epoll_pwait, epoll_pwait2, eventfd, eventfd2, signalfd, signalfd4, timerfd_create,
            timerfd_settime, timerfd_gettime]
    then: allow
    reason: event loops
  - calls: [io_setup, io_destroy, io_submit, io_cancel, io_getevents, io_pgetevents]
    then: allow
    reason: databases use the older asynchronous I/O, which only reads and writes open descriptors
  - calls: [brk, mmap, munmap, mremap, mprotect, msync, mincore, madvise, remap_file_pages, mlock, mlock2,
            munlock, mlockall, munlockall, membarrier, memfd_create, mseal, map_shadow_stack, pkey_alloc,
            pkey_free, pkey_mprotect, mbind, get_mempolicy, set_mempolicy]
    then: allow
    reason: the process's own memory
  - calls: [futex, futex_waitv, futex_wake, futex_wait, futex_requeue, set_robust_list, set_tid_address,
            rseq, arch_prctl, prctl, restart_syscall]
    then: allow
    reason: threads and their runtime
  - calls: [clone, fork, vfork, execve, execveat, exit, exit_group, wait4, waitid, pidfd_open, getpid,
            getppid, gettid, getpgid, setpgid, getpgrp, getsid, setsid]
    then: allow
    reason: children inherit the whole sandbox
  - calls: [kill, tkill, tgkill, pidfd_send_signal, rt_sigqueueinfo, rt_tgsigqueueinfo, rt_sigaction,
            rt_sigprocmask, rt_sigreturn, rt_sigpending, rt_sigtimedwait, rt_sigsuspend, sigaltstack, pause]
    then: allow
    reason: the PID namespace and Landlock keep signals inside
  - calls: [ptrace, process_vm_readv, process_vm_writev, kcmp]
    then: allow
    reason: debuggers and sanitizers inspect their own children; Landlock keeps them from all others
  - calls: [uretprobe]
    then: allow
    reason: the kernel plants this call in a process that the host is profiling
  - calls: [getuid, geteuid, getresuid, getgid, getegid, getresgid, getgroups, setuid, setreuid,
            setresuid, setfsuid, setgid, setregid, setresgid, setfsgid, setgroups, capget, capset]
    then: allow
    reason: without capabilities they can only restate or give up what the task has
  - calls: [seccomp, landlock_create_ruleset, landlock_add_rule, landlock_restrict_self]
    then: allow
    reason: a nested sandbox can only take more away
  - calls: [sched_yield, sched_getaffinity, sched_setaffinity, sched_getparam, sched_setparam,
            sched_getscheduler, sched_setscheduler, sched_getattr, sched_setattr, sched_get_priority_max,
            sched_get_priority_min, sched_rr_get_interval, getpriority, setpriority, ioprio_get,
            ioprio_set, getrlimit, setrlimit, prlimit64, getrusage, times, getcpu]
    then: allow
    reason: scheduling and limits, for processes in the task's PID namespace
  - calls: [time, gettimeofday, clock_gettime, clock_getres, adjtimex, clock_adjtime, nanosleep,
            clock_nanosleep, alarm, getitimer, setitimer, timer_create, timer_settime, timer_gettime,
            timer_getoverrun, timer_delete]
    then: allow
    reason: clocks and timers; adjusting a clock needs a capability
  - calls: [uname, sysinfo, getrandom]
    then: allow
    reason: harmless facts about the machine
  - calls: [bind, listen, accept, accept4, connect, shutdown, getsockname, getpeername, getsockopt,
            setsockopt, sendto, sendmsg, sendmmsg, recvfrom, recvmsg, recvmmsg]
    then: allow
    reason: the network namespace decides whom a socket reaches
  - calls: [shmget, shmat, shmdt, shmctl, semget, semop, semtimedop, semctl, msgget, msgsnd, msgrcv, msgctl,
            mq_open, mq_unlink, mq_timedsend, mq_timedreceive, mq_notify, mq_getsetattr]
    then: allow
    reason: the IPC namespace is the task's own

  # Calls that are refused. They would be without these rules, which give the reason or a better errno.

  - calls: [clone3]
    then: ENOSYS
    reason: a filter cannot read flags that lie in memory; callers fall back to clone
  - calls: [openat2]
    then: notify # which is ENOSYS with no listener
    reason: a filter cannot read flags that lie in memory, so only the broker can make this call
  - calls: [io_uring_setup, io_uring_enter, io_uring_register]
    then: ENOSYS
    reason: operations on a ring would not pass this filter
  - calls: [add_key, request_key, keyctl]
    then: ENOSYS
    reason: keyrings hold the user's secrets and are shared with the host
  - calls: [bpf, perf_event_open, userfaultfd, vmsplice, modify_ldt, move_pages, migrate_pages]
    then: ENOSYS
    reason: a common route to kernel faults, which builds and tests do not need
  - calls: [name_to_handle_at, open_by_handle_at, fanotify_init, fanotify_mark]
    then: ENOSYS
    reason: they reach files without a path, and so around the mounts
  - calls: [pidfd_getfd, process_madvise, process_mrelease]
    then: ENOSYS
    reason: they act on another process's descriptors or memory
  - calls: [open_tree, open_tree_attr, move_mount, fsopen, fsconfig, fsmount, fspick, mount_setattr]
    then: ENOSYS
    reason: &mounts the task's view of the file system is fixed before it starts
  - calls: [mount, umount2, pivot_root, chroot]
    then: EPERM
    reason: *mounts
  - calls: [acct, settimeofday, clock_settime, swapon, swapoff, reboot, sethostname, setdomainname, iopl,
            ioperm, init_module, finit_module, delete_module, kexec_load, kexec_file_load, syslog, vhangup]
    then: EPERM
    reason: they administer the machine
  - calls: [get_robust_list]
    then: ENOSYS
    reason: nothing asks for another thread's list, so the probe before every task does, to see that this filter is alive
