# What every task sees of the host, whatever its contract says. Absent paths are skipped.

# Programs, libraries and shared data: readable and executable.
dirs:
  - /usr
  - /bin
  - /sbin
  - /lib
  - /lib32
  - /lib64
  - /libx32
  - /nix/store                 # NixOS keeps every program here,
  - /run/current-system        # and its PATH runs through this link
  - /gnu/store
  - /sys/devices/system/cpu    # how runtimes count cores
  - /sys/fs/cgroup/cpu.max     # a container's own quota, which sizes thread pools
  - /sys/fs/cgroup/memory.max  # and heaps
  - /sys/fs/cgroup/cgroup.controllers

# Device nodes that hold nobody's data.
devices: [/dev/null, /dev/zero, /dev/full, /dev/random, /dev/urandom, /dev/tty]

device_links:
  /dev/fd: /proc/self/fd
  /dev/stdin: /proc/self/fd/0
  /dev/stdout: /proc/self/fd/1
  /dev/stderr: /proc/self/fd/2
  /dev/ptmx: pts/ptmx

# File modes keep an ordinary user out of the secrets in /etc. A task that root started still owns
# root's files, so it may read only these entries. A name that ends in `*` is a prefix.
etc:
  # The loader, the C library and the shell
  - ld.so.cache
  - ld.so.conf*
  - ld.so.preload
  - group
  - nsswitch.conf
  - ld-musl-*
  - host.conf
  - gai.conf
  - services
  - protocols
  - locale.*
  - timezone
  - localtime
  - bash.bashrc
  - bashrc
  - profile*
  - inputrc
  - shells
  - terminfo
  - nix/nix.conf
  # What the system is
  - os-release
  - lsb-release
  - debian_version
  - alpine-release
  - redhat-release
  - hostname
  - machine-id
  - mime.types
  - magic*
  - fonts
  # Certificate authorities, but never the private keys beside them
  - ssl/certs
  - ssl/cert.pem
  - ssl/ca-bundle.pem
  - ssl/openssl.cnf
  - ca-certificates
  - pki/ca-trust
  - pki/java
  - pki/tls/certs
  - pki/tls/openssl.cnf
  - crypto-policies
  - gnutls
  - ssh/ssh_config
  - ssh/ssh_known_hosts
  # Language runtimes and tools that keep part of themselves here
  - java*
  - maven
  - python*
  - perl
  - php*
  - R
  - mono
  - dotnet
  - clang*
  - chromium*
  - firefox*
  - ImageMagick*
  - texmf
  - xml
  - vim
  - gdb
  - postgresql-common

# Shown as empty folders. ssh rejects included files whose owner it cannot see.
emptied: [/etc/ssh/ssh_config.d]

# The modes at the top of /proc are checked at each start. These would slip past that check.
proc_hidden:
  - /proc/keys          # the names of the user's own keys
proc_dirs_of_root:
  - /proc/tty/driver
