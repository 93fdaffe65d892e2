# In place of broker.yaml when the task has no broker.
version: 1
otherwise: allow

rules:
  - calls: [openat2]
    then: ENOSYS
    reason: a listener of the task's own could let the call run
