#!/usr/bin/env bash
# Installs a build, moves what was installed, and runs examples/transfer.cc
# against that. Usage: run.sh BUILD_DIR WORK_DIR CMAKE_ARG...
set -euo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=$(readlink -f "$here/../../..")
build=$1
work=$2
shift 2
rm -rf "$work"
mkdir -p "$work/source"
cd "$work"

cmake --install "$build" --prefix first
mv first prefix
if grep -rF "$root/" prefix/include prefix/lib*/cmake; then
  echo "the package refers to the checkout"
  exit 1
fi
[[ $(prefix/bin/kvferry --version) == "kvferry "[0-9]* ]]

cp "$here/CMakeLists.txt" "$root/examples/transfer.cc" source
# No public header may need one that is not installed.
(cd prefix/include && printf '#include <%s>\n' kvferry/*.h) >source/headers.cc
cmake -S source -B user "$@" -DCMAKE_PREFIX_PATH="$PWD/prefix"
cmake --build user
[[ $(ldd user/transfer) == *"$PWD/prefix/lib"*/libkvferry.so* ]]
output=$(user/transfer)
[[ $output == "5120 bytes by convert over "* ]]
