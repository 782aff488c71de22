#!/usr/bin/env bash
# Fuzzes libhurray's readers under ASan and UBSan. Needs clang and its runtime.
#
# Usage: hurray_fuzz.sh BUILD_DIR SECONDS [descriptor|stream|file]...
#
# The corpus, and any input that fails, stay in BUILD_DIR.
set -euo pipefail

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
build=${1:?give a build folder}
seconds=${2:?give the seconds for each reader}
readers=("${@:3}")
((${#readers[@]})) || readers=(descriptor stream file)

if ! command -v clang++ >/dev/null; then
  echo "skipped: the fuzzers need clang++" >&2
  exit 77
fi
cmake -S "$root/tests/libhurray/fuzz" -B "$build" -G Ninja \
  -DCMAKE_CXX_COMPILER=clang++ --log-level=WARNING
cmake --build "$build" --parallel 1

cd "$build"
mkdir -p descriptor stream file
./hurray_seeds
for reader in "${readers[@]}"; do
  corpus=("$reader")
  vectors=$root/../shared/hurray/vectors/${reader}s
  if [[ -d $vectors ]]; then corpus+=("$vectors"); fi
  # Low limits turn a large allocation or a long loop into a failure.
  "./hurray_$reader" "${corpus[@]}" -max_total_time="$seconds" -timeout=20 \
    -malloc_limit_mb=64 -use_value_profile=1 -verbosity=0 -print_funcs=0 \
    -print_final_stats=1
done
