# Added to broker.yaml when there is no network namespace. The broker makes every socket, and none
# that the task holds can be aimed by a call that this filter lets through.
version: 1
extends: broker

constants:
  IPPROTO_IP: 0
  IPPROTO_IPV6: 41
  IPPROTO_TCP: 6
  IPPROTO_UDP: 17
  MSG_FASTOPEN: 0x20000000
  NONE: 0
  SIOCGIFADDR: 0x8915
  SIOCGIFBRDADDR: 0x8919
  SIOCGIFDSTADDR: 0x8917
  SIOCGIFNETMASK: 0x891b
  SOCK_SEQPACKET: 5
  SOCK_STREAM: 1
  SOCK_TYPE_MASK: 0xf
  SOL_SOCKET: 1
  SO_ERROR: 4
  TCP_FASTOPEN_CONNECT: 30
  WATCHED: 0x3c0 # the last 64 descriptor numbers of every 1,024

rules:
  - calls: [socket, bind, listen, connect]
    then: notify
    reason: the broker acts on its own copy of the socket, and on its own copy of the address
  - calls: [socketpair]
    when: [{arg: 1, mask: SOCK_TYPE_MASK, is: [SOCK_STREAM, SOCK_SEQPACKET]}]
    then: allow
    reason: such a pair stays connected to itself
  - calls: [socketpair]
    then: notify
    reason: a datagram socket could be aimed anywhere, so the broker gives a sequenced pair

  - calls: [sendto, sendmmsg]
    when: [{arg: 3, has: [MSG_FASTOPEN]}]
    then: EOPNOTSUPP
    reason: &fast-open TCP Fast Open connects without `connect`; clients fall back
  - calls: [sendmsg]
    when: [{arg: 2, has: [MSG_FASTOPEN]}]
    then: EOPNOTSUPP
    reason: *fast-open
  - calls: [setsockopt]
    when: [{arg: 1, is: [IPPROTO_TCP]}, {arg: 2, is: [TCP_FASTOPEN_CONNECT]}]
    then: EOPNOTSUPP
    reason: *fast-open

  # The rest enforce nothing. They make the broker's stand-ins look like the real thing.

  - calls: [getsockname, getpeername]
    then: notify
    reason: a socket's real address is not the one that the task used
  - calls: [sendto, recvfrom]
    when: [{arg: 5, is: [NONE]}]
    then: allow
    reason: with no address this is a connection's data
  - calls: [sendto, recvfrom]
    then: notify
    reason: the broker routes datagrams
  - calls: [sendmsg, sendmmsg, recvmsg, recvmmsg, getsockopt, setsockopt]
    when: [{arg: 0, mask: WATCHED, is: [WATCHED]}]
    then: notify
    reason: the broker gives these numbers to datagram sockets
  - calls: [getsockopt, setsockopt]
    when: [{arg: 1, is: [IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP]}]
    then: notify
    reason: the stand-in for a UDP socket has no such options
  - calls: [getsockopt]
    when: [{arg: 1, is: [SOL_SOCKET]}, {arg: 2, is: [SO_ERROR]}]
    then: notify
    reason: the kernel would call the gateway's refusal a reset
  - calls: [ioctl]
    when: [{arg: 1, is: [SIOCGIFADDR, SIOCGIFBRDADDR, SIOCGIFDSTADDR, SIOCGIFNETMASK]}]
    then: notify
    reason: only an internet socket can tell an interface's address
