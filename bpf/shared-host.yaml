# Joined to task.yaml when there are no namespaces. It closes what an IPC namespace and read-only
# mounts would have closed, and neither Landlock nor the broker sees.
version: 1
otherwise: allow

constants:
  AF_NETLINK: 16
  BTRFS_IOCTLS: 0x9400
  EXT4_IOC_SETVERSION: 0x40086604
  FICLONE: 0x40049409
  FICLONERANGE: 0x4020940d
  FS_IOC_ENABLE_VERITY: 0x40806685
  FS_IOC_FSSETXATTR: 0x401c5820
  FS_IOC_SETFLAGS: 0x40086602
  FS_IOC_SETVERSION: 0x40087602
  FS_IOC_SET_ENCRYPTION_POLICY: 0x800c6613
  IOCTL_TYPE: 0xff00
  NETLINK_SOCK_DIAG: 4

rules:
  - calls: [semget, semop, semtimedop, semctl, msgget, msgsnd, msgrcv, msgctl, mq_open, mq_unlink]
    then: ENOSYS
    reason: without an IPC namespace these objects are the host's

  - calls: [socket]
    when: [{arg: 0, is: [AF_NETLINK]}, {arg: 2, is: [NETLINK_SOCK_DIAG]}]
    then: EPROTONOSUPPORT
    reason: without a network namespace the sockets that it lists are the host's

  - calls: [ioctl]
    when: [{arg: 1, is: [FICLONE, FICLONERANGE]}]
    then: allow
    reason: a clone needs its target open for writing
  - calls: [ioctl]
    when:
      - arg: 1
        is: [FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION, EXT4_IOC_SETVERSION,
             FS_IOC_ENABLE_VERITY, FS_IOC_SET_ENCRYPTION_POLICY]
    then: EPERM
    reason: these change a file that is open only for reading
  - calls: [ioctl]
    when: [{arg: 1, mask: IOCTL_TYPE, is: [BTRFS_IOCTLS]}]
    then: EPERM
    reason: Btrfs makes subvolumes and snapshots without asking Landlock
