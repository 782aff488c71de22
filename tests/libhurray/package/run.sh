#!/usr/bin/env bash
# Builds libhurray from a copy of its folder alone, installs it, and runs a
# program against the installed package. Usage: run.sh WORK_DIR CMAKE_ARG...
set -euo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
work=$1
shift
rm -rf "$work"
mkdir -p "$work"
cd "$work"

cp -r "$here/../../../libhurray" source
# Unoptimized, which is quicker.
cmake -S source -B library "$@" -DCMAKE_BUILD_TYPE=None
cmake --build library
cmake --install library --prefix prefix
rm -r source library

cmake -S "$here" -B user "$@" -DCMAKE_PREFIX_PATH="$PWD/prefix"
cmake --build user
[[ $(user/example) == "32 bytes" ]]
