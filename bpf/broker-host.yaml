# Joined to the broker's filter when there are no namespaces, and so the numbers of processes and
# of System V segments are the host's.
version: 1
otherwise: allow

constants:
  IOPRIO_WHO_PROCESS: 1
  PRIO_PROCESS: 0
  SELF: 0

rules:
  - calls: [shmget, shmat, shmctl]
    then: notify
    reason: the broker makes the task's segments, and knows them from the host's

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
    then: notify
    reason: another number may be a host process
