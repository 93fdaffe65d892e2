# Joined to the broker's filter when there are no namespaces and Landlock is below ABI 6, so that
# nothing in the kernel keeps a signal inside.
version: 1
otherwise: allow

constants:
  FIOSETOWN: 0x8901
  F_SETOWN: 8
  F_SETOWN_EX: 15
  F_SETSIG: 10
  SELF: 0
  SIGKILL: 9
  SIGSTOP: 19
  SIOCSPGRP: 0x8902

rules:
  - calls: [kill, tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo, pidfd_open]
    then: notify
    reason: &target the target may be a host process, or init
  - calls: [fcntl]
    when: [{arg: 1, is: [F_SETOWN]}]
    then: notify
    reason: *target
  - calls: [setpgid]
    when: [{arg: 1, is: [SELF]}]
    then: allow
    reason: the group is the process's own
  - calls: [setpgid]
    then: notify
    reason: a process in init's group could signal init with the rest of it

  - calls: [pidfd_send_signal]
    then: ENOSYS
    reason: another thread could swap the descriptor; callers fall back to kill
  - calls: [fcntl]
    when: [{arg: 1, is: [F_SETOWN_EX]}]
    then: EINVAL
    reason: &memory the target lies in memory; F_SETOWN does the same
  - calls: [ioctl]
    when: [{arg: 1, is: [FIOSETOWN, SIOCSPGRP]}]
    then: EINVAL
    reason: *memory
  - calls: [fcntl]
    when: [{arg: 1, is: [F_SETSIG]}, {arg: 2, is: [SIGKILL, SIGSTOP]}]
    then: EINVAL
    reason: a terminal signals its foreground group, which can be init's, and init cannot block these
