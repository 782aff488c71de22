# shellcheck shell=bash
# Verbs that test the GPU and RDMA paths on a machine that has neither.

## test-gpu [ARG...]: run the property and fault suites on a stand-in GPU
verb_test_gpu() {
  verb_build stand_in
  local sides
  for sides in source,destination source destination; do
    check "GPU pools at $sides" tests/agent/on_stand_in "$python" "$build" "$sides" "$@"
  done
}

## test-rdma [ARG...]: test rdma on Soft-RoCE, in a virtual machine
verb_test_rdma() {
  verb_build verbs_test
  locked need_packages qemu-system-x86 busybox-static kmod ibverbs-providers
  tests/rdma/guest "$build/guest" env "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" \
    "$build/bin/verbs_test" "$@"
}

## test-ucx-latest [ARG...]: run the agent's and the Python tests on the newest UCX
verb_test_ucx_latest() {
  verb_build agent_test kvferry_cli kvferry_python ucx_get
  local ucx=$build/ucx-latest log=$build/ucx-latest.log version action=create
  command -v micromamba >/dev/null || die "install micromamba first"
  if [[ -d $ucx/conda-meta ]]; then action=update; fi
  micromamba "$action" --quiet --yes --prefix "$ucx" --channel conda-forge ucx
  version=$("$ucx/bin/ucx_info" -v | sed -n 's/^# Library version: //p')
  local -x LD_LIBRARY_PATH=$ucx/lib

  KVFERRY_LOG=info "$build/bin/agent_test" "$@" 2>"$log" || die "tests failed; see $log"
  grep -qF "started UCX $version " "$log" || die "UCX $version was not loaded"
  # Only its debug log says whether a transport took each of our settings.
  KVFERRY_LOG=info UCX_LOG_LEVEL=debug \
    "$build/bin/agent_test" --gtest_filter='*.LayersArrive*' &>"$log"
  if ! grep -q "apply UCT configuration" "$log" ||
    grep -m 1 "not applied due to" "$log"; then
    die "UCX $version ignores some of our settings; see $log"
  fi

  # The arguments are GoogleTest's, and choose a part of its tests alone.
  if (($# == 0)); then
    KVFERRY_LOG=info "$python" examples/quickstart.py &>"$log"
    grep -qF "started UCX $version " "$log" || die "Python did not load UCX $version"
    run_pytest tests/python
  fi
  say "passed on UCX $version"
}

## test-arm: build the library for aarch64, and run the kernels' tests in QEMU
verb_test_arm() {
  locked need_packages "${BUILD_PACKAGES[@]}" g++-aarch64-linux-gnu qemu-user mmdebstrap
  local tree=$root/build-aarch64 package packages=libgtest-dev,libgmock-dev,libstdc++-12-dev
  local sysroot=$tree/sysroot
  for package in "${BUILD_PACKAGES[@]}"; do
    if [[ $package == *-dev ]]; then packages+=,$package; fi
  done
  if [[ ! -d $sysroot ]]; then
    mkdir -p "$tree" && rm -rf "$sysroot.new"
    # With this machine's own sources of packages. Nothing of them runs.
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' | sort -u |
      mmdebstrap --variant=extract --architectures=arm64 --include="$packages" "" "$sysroot.new" -
    # Absolute links would lead to this machine's own libraries.
    find "$sysroot.new" -type l -lname '/*' -printf '%l\0%p\0' |
      while IFS= read -r -d '' target && IFS= read -r -d '' link; do
        ln -sfnr "$sysroot.new$target" "$link"
      done
    mv "$sysroot.new" "$sysroot"
  fi
  PKG_CONFIG_LIBDIR=$sysroot/usr/lib/aarch64-linux-gnu/pkgconfig:$sysroot/usr/share/pkgconfig \
    PKG_CONFIG_SYSROOT_DIR=$sysroot cmake -S "$root" -B "$tree" -G Ninja \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$sysroot" \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
    -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER -DKVFERRY_CUDA=OFF -DKVFERRY_TESTS=ON
  cmake --build "$tree" --parallel "$jobs" --target kernels_test kvferry_shared
  check "kernels on aarch64" qemu-aarch64 -L "$sysroot" "$tree/bin/kernels_test"
}
