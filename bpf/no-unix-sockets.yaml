# Joined to task.yaml when neither the broker nor Landlock ABI 9 keeps host sockets out of reach.
version: 1
otherwise: allow

constants:
  AF_UNIX: 1
  SOCK_SEQPACKET: 5
  SOCK_STREAM: 1
  SOCK_TYPE_MASK: 0xf

rules:
  - calls: [socket]
    when: [{arg: 0, is: [AF_UNIX]}]
    then: EACCES
    reason: a filter cannot read the path that a socket is then connected to
  - calls: [socketpair]
    when: [{arg: 1, mask: SOCK_TYPE_MASK, is: [SOCK_STREAM, SOCK_SEQPACKET]}]
    then: allow
    reason: such a pair stays connected to itself
  - calls: [socketpair]
    then: EACCES
    reason: a datagram socket can be aimed at any path afterwards
