# shellcheck shell=bash
# What the Podman test and the kernel rig share. Source it at the top of the repository.

pinfold=${PINFOLD_UNDER_TEST:-target/debug/pinfold}
# The root from which programs are taken, when it is not this machine's.
system=

# add ROOT FILE PATH: copies a program to PATH in ROOT, with its shared libraries.
add() {
  local library
  rm -f "$1$3"
  install -D "$2" "$1$3"
  for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*' || true); do
    [ -e "$1$library" ] || install -D "$library" "$1$library"
  done
}

# make_root ROOT: busybox, Pinfold and the cell script, with a user of id 1000.
make_root() {
  local folder applet
  mkdir -p "$1"/{usr/{bin,lib,lib64},etc,dev,proc,sys,run,root,tmp,var/tmp}
  chmod 755 "$1"
  chmod 1777 "$1/tmp" "$1/var/tmp"
  for folder in bin lib lib64; do ln -s "usr/$folder" "$1/$folder"; done
  add "$1" "$system/bin/busybox" /usr/bin/busybox
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$1/usr/bin/$applet"; done
  add "$1" "$system/bin/dash" /usr/bin/sh
  add "$1" "$system/usr/bin/socat" /usr/bin/socat
  add "$1" "$pinfold" /usr/bin/pinfold
  add "$1" containers/test/cell /usr/bin/cell
  printf '%s\n' root:x:0:0::/root:/bin/sh user:x:1000:1000::/tmp:/bin/sh >"$1/etc/passwd"
  printf '%s\n' root:x:0: user:x:1000: >"$1/etc/group"
  echo '127.0.0.1 localhost' >"$1/etc/hosts"
}

# documented ROW: fails unless the host table has this very row.
documented() {
  echo "$1"
  grep -qxF -- "$1" docs/hosts.md || { echo "that row is not in docs/hosts.md" >&2; return 1; }
}
