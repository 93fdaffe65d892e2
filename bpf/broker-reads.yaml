# In place of broker.yaml when there are no namespaces.
version: 1
extends: broker-net

rules:
  - calls: [open]
    when: [{arg: 1, lacks: [O_PATH]}]
    then: notify
    reason: &split Landlock's rules go around where a secret is or may be saved, and so miss what is made there later
  - calls: [openat]
    when: [{arg: 2, lacks: [O_PATH]}]
    then: notify
    reason: *split
