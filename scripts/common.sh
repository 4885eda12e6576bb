# Shared by the scripts in this folder.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${SECHEAP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/secheap-dev}
all_targets=(linux win32 win64)

say() { echo "== $*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 2
}

# Prints the comment at the top of the script if the argument asks for help.
help_if_asked() {
  [[ ${1:-} == -h || ${1:-} == --help ]] || return 0
  sed -n '2,/^[^#]/s/^# \?//p' "$0" | grep -v '^shellcheck'
  exit 0
}

# Sets `targets` to the leading arguments that name targets (all of them if none does), and `rest` to
# what follows.
take_targets() {
  targets=()
  while [[ $# -gt 0 && " ${all_targets[*]} " == *" $1 "* ]]; do
    targets+=("$1")
    shift
  done
  [[ ${#targets[@]} -gt 0 ]] || targets=("${all_targets[@]}")
  rest=("$@")
}

# Becomes a module of bench/harness. Python finds it without a change of folder or of environment.
run_harness() {
  [[ -x /usr/bin/python3 ]] || "$root/scripts/setup" tests
  exec /usr/bin/python3 -c "import sys; sys.path[0] = sys.argv.pop(1); from bench.harness.$1 import main; main()" \
    "$root" "${@:2}"
}

# cached NAME RECIPE MAKER: links build/NAME to a folder of the cache, which MAKER fills once for each
# version of the file RECIPE.
cached() {
  local folder
  folder=$cache/$1-$(sha256sum <"$2" | cut -c1-12)
  mkdir -p "$cache" "$root/build"
  {
    flock 9
    if [[ ! -e $folder/.complete ]]; then
      say "Installing $1 in $folder"
      rm -rf "$folder"
      "$3" "$2" "$folder" >&2
      touch "$folder/.complete"
    fi
  } 9>"$folder.lock"
  [[ $root/build/$1 -ef $folder ]] || ln -sfn "$folder" "$root/build/$1"
}
