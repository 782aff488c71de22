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
