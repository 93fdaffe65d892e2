# In place of the broker's metadata calls when there are no namespaces and no seccomp listener.
version: 1
otherwise: allow

rules:
  - calls: [chmod, fchmod, fchmodat, fchmodat2, chown, fchown, lchown, fchownat, utime, utimes,
            futimesat, utimensat, setxattr, lsetxattr, fsetxattr, setxattrat, removexattr,
            lremovexattr, fremovexattr, removexattrat, truncate]
    then: EPERM
    reason: nothing can tell whether the file lies inside a write grant
