#!/usr/bin/env bash
# Switches a line to a new bundle, only after a PASS on this board. The line loads LINE/current.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: kdedge-accept LINE BUNDLE DATA [--precision P] [--workspace-mb N] LIMITS...
       kdedge-accept LINE --rollback
LIMITS are options of `kdedge bench`. Exit codes: 0 switched, 1 FAIL, 2 error, 3 INCONCLUSIVE.
END
  exit 2
}
fail() { echo "kdedge-accept: $*" >&2; exit 2; }
trap 'fail "stopped at line $LINENO."' ERR # a tool's own exit code 1 must not be read as FAIL

switch_to() { # one rename, so that after a power cut the line has the old release or the new one
  sync
  ln -sfn "releases/$1" "$line/.next"
  mv -T "$line/.next" "$line/current"
  sync
  echo "$line/current is now $1. Restart the line's program to load it."
}

[[ ($# == 2 && $2 == --rollback) || ($# -ge 3 && $2 != -*) ]] || usage
line=$1
mkdir -p "$line/releases"
exec 9>"$line/.lock"
flock --nonblock 9 || fail "another kdedge-accept is working on $line."
[[ ! -e $line/current || -L $line/current ]] || fail "$line/current is not a link. Move it away."

if [[ $2 == --rollback ]]; then
  [[ -f $line/current/previous/manifest.json ]] || fail "$line has no earlier release."
  # With no path to read, `predict` only loads the release and checks its engine.
  kdedge predict "$line/current/previous" - --backend tensorrt </dev/null || fail "the earlier release does not load."
  switch_to "$(basename "$(readlink "$line/current/previous")")"
  exit 0
fi

bundle=$2 data=$3 build=() limits=()
shift 3
while (($#)); do
  case $1 in
    # The gate must load the bundle as the line will, with `auto`, so only the build is given these.
    --precision=* | --workspace-mb=*) build+=("$1") ;;
    --precision | --workspace-mb) (($# > 1)) || usage; build+=("$1" "$2"); shift ;;
    --backend | --backend=* | --report | --report=*) fail "${1%%=*} is set by this script." ;;
    *) limits+=("$1") ;;
  esac
  shift
done
((${#limits[@]})) || fail "give at least one limit, such as --max-escape 1. Without one there is no verdict."
[[ -f $bundle/manifest.json ]] || fail "$bundle is not a bundle: it has no manifest.json."

release=$(mktemp -d "$line/releases/$(date -u +%Y%m%dT%H%M%SZ)-XXXX")
name=$(basename "$release")
tidy() { # of a release that was not accepted, only the report is kept
  [[ $line/current -ef $release ]] && return
  [[ ! -f $release/report.json ]] || mv "$release/report.json" "$line/rejected-$name.json"
  rm -rf "$release"
  echo "The line was not switched." >&2
}
trap tidy EXIT
chmod 755 "$release"
# Engines that came with the bundle are left behind: the line runs only what this board built.
find -L "$bundle/" -maxdepth 1 -type f ! -name report.json ! -name previous -exec cp -t "$release" {} +
mkdir "$release/engines"
if [[ -d $line/current/engines ]]; then
  find "$line/current/engines/" -name 'timing-*.cache' -exec cp -t "$release/engines" {} +
fi

kdedge export "$release" --trt "${build[@]}" || exit 2
status=0
kdedge bench "$release" "$data" --backend tensorrt --report "$release/report.json" "${limits[@]}" || status=$?
((status == 0)) || exit $((status == 1 || status == 3 ? status : 2))
python3 -I -c 'import json, sys; sys.exit(json.load(open(sys.argv[1]))["verdict"] != "PASS")' "$release/report.json" ||
  fail "the gate gave no verdict. Give at least one limit, such as --max-escape 1."

[[ ! -e $line/current ]] || ln -s "../$(basename "$(readlink "$line/current")")" "$release/previous"
switch_to "$name"
