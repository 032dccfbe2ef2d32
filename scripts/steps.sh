# For scripts that go on after a failure, and list what failed at the end.
failed=()

step() {
  local start=$SECONDS
  echo "== $*"
  "$@" || failed+=("$*")
  echo "== took $((SECONDS - start)) s"
}

finish() {
  if ((${#failed[@]})); then
    printf 'Failed: %s\n' "${failed[@]}" >&2
    exit 1
  fi
}
