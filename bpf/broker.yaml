# The last part of a task's filter. It hands the broker every call that could change a granted tree.
version: 1
otherwise: allow

constants:
  NO_POINTER: 0
  O_CREAT: 0x40
  O_PATH: 0x200000
  O_RDWR: 2
  O_TRUNC: 0x200
  O_WRONLY: 1
  PR_SET_DUMPABLE: 4
  RLIMIT_LOCKS: 10
  SECCOMP_FILTER_FLAG_NEW_LISTENER: 8
  SIGCHLD: 17
  W_OK: 2

rules:
  - calls: [seccomp]
    when: [{arg: 1, has: [SECCOMP_FILTER_FLAG_NEW_LISTENER]}]
    then: EBUSY
    reason: once the supervisor's listener has closed, the task's own could let these calls run

  - calls: [open]
    when: [{arg: 1, has: [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC]}]
    then: notify
    reason: &change the task cannot change a tree by itself
  - calls: [openat]
    when: [{arg: 2, has: [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC]}]
    then: notify
    reason: *change
  - calls: [creat, openat2, mkdir, mkdirat, mknod, mknodat, symlink, symlinkat, link, linkat, unlink,
            unlinkat, rmdir, rename, renameat, renameat2, bind]
    then: notify
    reason: *change
  - calls: [chmod, fchmod, fchmodat, fchmodat2, chown, fchown, lchown, fchownat, utime, utimes,
            futimesat, utimensat, setxattr, lsetxattr, fsetxattr, removexattr, lremovexattr,
            fremovexattr, truncate]
    then: notify
    reason: Landlock does not see these, so without read-only mounts the broker makes them all
  - calls: [setxattrat, removexattrat]
    then: ENOSYS
    reason: callers fall back to the older calls

  - calls: [access]
    when: [{arg: 1, has: [W_OK]}]
    then: notify
    reason: &writable the kernel does not know what the broker would allow
  - calls: [faccessat, faccessat2]
    when: [{arg: 2, has: [W_OK]}]
    then: notify
    reason: *writable

  - calls: [execve, execveat]
    then: notify
    reason: it only waits, so that a new program finds the shadow directories current

  - calls: [rt_sigaction]
    when: [{arg: 1, is: [NO_POINTER]}]
    then: allow
    reason: this only reads
  - calls: [rt_sigaction]
    when: [{arg: 0, is: [SIGCHLD]}]
    then: notify
    reason: without SA_RESTART, a child's exit would make a waiting call fail with EINTR
  - calls: [prctl]
    when: [{arg: 0, is: [PR_SET_DUMPABLE]}]
    then: notify
    reason: without namespaces the broker could not read the calls of a process that is not dumpable

  - calls: [landlock_create_ruleset, landlock_add_rule, landlock_restrict_self]
    then: notify
    reason: the broker must keep to the rules that a process gives itself
  - calls: [setrlimit]
    when: [{arg: 0, is: [RLIMIT_LOCKS]}]
    then: notify
    reason: &mark the broker marks such a process with this limit
  - calls: [prlimit64]
    when: [{arg: 1, is: [RLIMIT_LOCKS]}]
    then: notify
    reason: *mark
