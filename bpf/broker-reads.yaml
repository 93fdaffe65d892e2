# In place of broker.yaml when there are no namespaces and a tree holds a hidden file.
version: 1
extends: broker-net

rules:
  - calls: [open]
    when: [{arg: 1, lacks: [O_PATH]}]
    then: notify
    reason: &split Landlock's rules go around the hidden file, and so miss what is made beside it later
  - calls: [openat]
    when: [{arg: 2, lacks: [O_PATH]}]
    then: notify
    reason: *split
