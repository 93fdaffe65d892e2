# Joined to the broker's filter when there are namespaces but Landlock, below ABI 9, has no right for
# a socket's path. A granted folder may hold a socket of the host's.
version: 1
otherwise: allow

constants:
  AF_UNIX: 1
  SOCK_SEQPACKET: 5
  SOCK_STREAM: 1
  SOCK_TYPE_MASK: 0xf
  WATCHED: 0x3c0 # the last 64 descriptor numbers of every 1,024

rules:
  - calls: [connect]
    then: notify
    reason: the broker acts on its own copy of the socket, and on its own copy of the address
  - calls: [socket, socketpair]
    when: [{arg: 1, mask: SOCK_TYPE_MASK, is: [SOCK_STREAM, SOCK_SEQPACKET]}]
    then: allow
    reason: only `connect` can aim such a socket
  - calls: [socket, socketpair]
    when: [{arg: 0, is: [AF_UNIX]}]
    then: notify
    reason: a datagram socket could be aimed anywhere, so the broker gives one end of a sequenced pair
  - calls: [sendto, sendmsg, sendmmsg, recvfrom, recvmsg, recvmmsg, getsockname, getpeername, getsockopt]
    when: [{arg: 0, mask: WATCHED, is: [WATCHED]}]
    then: notify
    reason: the broker gives these numbers to its stand-ins, and makes them look like the real thing
