#!/bin/sh
# Stands in for every hook of a throwaway git folder, and runs the repository's own afterwards.
# The index and the packed refs there are as they were when the task began. A commit on a branch
# that was moved or packed outside since then would undo that work, so it is refused.
name=${0##*/} tips=${0%/*}/tips
own=$(git config --type=path --get-all core.hooksPath | sed '$d' | tail -n 1)
own=${own:-$(git rev-parse --git-common-dir)/hooks}/$name
if [ "$name" != reference-transaction ]; then
  [ -x "$own" ] || exit 0
  exec "$own" "$@"
fi

updates=$(cat)
while read -r _ new ref; do
  [ "$ref" != HEAD ] || ref=$(git symbolic-ref -q HEAD)
  case $ref:$new in refs/heads/*:ref:*) continue ;; refs/heads/*) ;; *) continue ;; esac
  now=$(git rev-parse -q --verify "$ref")
  known=
  while read -r other tip; do [ "$other" != "$ref" ] || known=$tip; done < "$tips"
  if [ "$1" = committed ]; then
    echo "$ref $now" >> "$tips"
  elif [ "$1" = prepared ] && [ -n "$known" ] && [ "$now" != "$known" ] && [ "$now" != "$new" ]; then
    if [ -n "$now" ]; then fix='run `git reset`, then stage again'; else fix='start the task again'; fi
    echo "pinfold: $ref was changed outside since this task began; $fix" >&2
    exit 1
  fi
done <<END
$updates
END
[ ! -x "$own" ] || printf '%s\n' "$updates" | "$own" "$@"
