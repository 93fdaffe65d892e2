# Bash reads this before each hooked command. A `cd` lasts while the host starts its commands in the
# same place, and only within the workspace.
__pinfold_cd=${PINFOLD_CD-ignore} __pinfold_from=$PWD
unset BASH_ENV PINFOLD_CD
if [[ $__pinfold_cd != ignore ]]; then
  { IFS= read -rd '' __pinfold_then && IFS= read -rd '' __pinfold_to; } 2>/dev/null <"$__pinfold_file" &&
    [[ $__pinfold_then == "$PWD" ]] && cd -- "$__pinfold_to" 2>/dev/null
fi
__pinfold_start=$PWD
__pinfold_leave() {
  [[ $PWD != "$__pinfold_start" ]] || return 0
  [[ $PWD/ == "$__pinfold_top"/* ]] || PWD=$__pinfold_from
  printf '%s\0' "$__pinfold_from" "$PWD" >|"$__pinfold_file" || true
}
if [[ $__pinfold_cd == keep ]]; then
  trap '{ __pinfold_leave; } 2>/dev/null' EXIT
fi
