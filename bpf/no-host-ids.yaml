# In place of broker-host.yaml when there are no namespaces and no broker.
version: 1
otherwise: allow

constants:
  IOPRIO_WHO_PROCESS: 1
  PRIO_PROCESS: 0
  SELF: 0

rules:
  - calls: [shmget, shmat, shmctl]
    then: ENOSYS
    reason: without an IPC namespace the segments are the host's

  - calls: [sched_setaffinity, sched_setparam, sched_setscheduler, sched_setattr, prlimit64]
    when: [{arg: 0, is: [SELF]}]
    then: allow
    reason: &own a process may schedule and limit itself
  - calls: [setpriority]
    when: [{arg: 0, is: [PRIO_PROCESS]}, {arg: 1, is: [SELF]}]
    then: allow
    reason: *own
  - calls: [ioprio_set]
    when: [{arg: 0, is: [IOPRIO_WHO_PROCESS]}, {arg: 1, is: [SELF]}]
    then: allow
    reason: *own
  - calls: [sched_setaffinity, sched_setparam, sched_setscheduler, sched_setattr, prlimit64,
            setpriority, ioprio_set]
    then: EPERM
    reason: without a PID namespace another number may be a host process
