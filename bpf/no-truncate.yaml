# For Landlock below ABI 3 when there is no broker to answer these calls.
version: 1
otherwise: allow

constants:
  O_ACCMODE: 3
  O_RDONLY: 0
  O_TRUNC: 0x200

rules:
  - calls: [open]
    when: [{arg: 1, has: [O_TRUNC]}, {arg: 1, mask: O_ACCMODE, is: [O_RDONLY, O_ACCMODE]}]
    then: EACCES
    reason: &emptied this kernel's Landlock takes this for reading although it empties the file
  - calls: [openat]
    when: [{arg: 2, has: [O_TRUNC]}, {arg: 2, mask: O_ACCMODE, is: [O_RDONLY, O_ACCMODE]}]
    then: EACCES
    reason: *emptied

  - calls: [truncate]
    then: EPERM
    reason: this kernel's Landlock would let it empty any file; ftruncate works
