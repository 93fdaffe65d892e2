#!/bin/sh
# Stands first on PATH where nothing can be mounted over .git. It points git at the throwaway git
# folder for the workspace's repository alone: GIT_DIR would capture every other repository too.
# Pinfold sets $top and $mirror in place of the next line.
#PATHS
here=${0%/*} real=
IFS=:
for folder in $PATH; do
  if [ -z "$real" ] && [ "$folder" != "$here" ] && [ -x "$folder/git" ]; then real=$folder/git; fi
done
unset IFS
[ -n "$real" ] || { echo "git: not found" >&2; exit 127; }

ours() {
  [ -z "$GIT_DIR" ] || return
  while [ $# -gt 0 ]; do
    case $1 in
      -C) cd "${2:-.}" 2> /dev/null || return; shift ;;
      -c) shift ;;
      --git-dir* | --bare | init | clone) return 1 ;;
      -*) ;;
      *) break ;;
    esac
    [ $# -eq 0 ] || shift
  done
  at=$(pwd -P)
  while [ -n "$at" ] && [ ! -e "$at/.git" ]; do at=${at%/*}; done
  [ "$at" = "$top" ]
}
(ours "$@") || exec "$real" "$@"

# An identity that depends on where the git folder is would be lost with it.
for key in user.name user.email; do
  if value=$("$real" -C "$top" config "$key" 2> /dev/null); then set -- -c "$key=$value" "$@"; fi
done
exec "$real" --git-dir "$mirror" --work-tree "$top" "$@"
