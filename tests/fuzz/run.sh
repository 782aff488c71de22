#!/usr/bin/env bash
# Builds fuzz targets with clang, ASan and UBSan, and runs each under libFuzzer.
#
# Usage: run.sh BUILD_DIR SECONDS [TARGET...]
#
# The corpus, and any input that fails, stay in BUILD_DIR/corpus.
set -euo pipefail

root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$(readlink -m "${1:?give a build folder}")
seconds=${2:?give the seconds for each target}
all=(ticket control chunk planner hurray_descriptor hurray_stream hurray_file)
targets=("${@:3}")
((${#targets[@]})) || targets=("${all[@]}")

fail() {
  echo "fuzz: $2" >&2
  exit "$1"
}

[[ $seconds =~ ^[1-9][0-9]*$ ]] ||
  fail 2 "'$seconds' is not a whole number of seconds, such as 60"
for target in "${targets[@]}"; do
  [[ $target != *" "* && " ${all[*]} " == *" $target "* ]] ||
    fail 2 "there is no target '$target'; choose among: ${all[*]}"
done
command -v clang++ >/dev/null || fail 1 "the fuzzers need clang++"

flags="-O1 -gline-tables-only -DNDEBUG -D_GLIBCXX_ASSERTIONS"
flags+=" -fsanitize=address,undefined -fno-sanitize-recover=all"
cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING \
  -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS="$flags" -DCMAKE_BUILD_TYPE=None \
  -DKVFERRY_FUZZ=ON -DKVFERRY_CUDA=OFF -DKVFERRY_PYTHON=OFF
ninja -C "$build" -j "${KVFERRY_JOBS:-1}" fuzzer

mkdir -p "$build/corpus"
cd "$build/corpus"
for target in "${targets[@]}"; do
  echo "fuzz: $target for $seconds s" >&2
  mkdir -p "$target"
  # A low limit turns a large allocation into a failure.
  command=(../bin/fuzzer "--target=$target" "$target" -malloc_limit_mb=128)
  if [[ $target == hurray_* ]]; then
    command+=(-malloc_limit_mb=64)
    vectors=$root/../shared/hurray/vectors/${target#hurray_}s
    if [[ -d $vectors ]]; then command+=("$vectors"); fi
  fi
  "${command[@]}" -max_total_time="$seconds" -timeout=20 -use_value_profile=1 \
    -artifact_prefix="$PWD/$target-" -verbosity=0 -print_funcs=0 -print_final_stats=1
done
