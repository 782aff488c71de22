# shellcheck shell=bash disable=SC2154
# The wheel, and the tests of each way to install.

## wheel [PYTHON]: build dist/kvferry-*.whl, for this Python or another
verb_wheel() {
  locked need_packages "${BUILD_PACKAGES[@]}" "${PYTHON_PACKAGES[@]}"
  locked need_requirements run wheel
  locked build_wheel "$@"
}

build_wheel() {
  local tree other=$python options=(wheel --no-build-isolation)
  if (($#)); then
    other=$(cd "$caller" && "$1" -c 'import sys; print(sys.executable)') ||
      die "cannot run $1; name a Python, as in: ./dev wheel python3.12"
    options=(--python "$other" wheel)
  fi
  tree=$root/build-wheel-$("$other" -c 'import sys; print(sys.implementation.cache_tag)')
  say "building the wheel in $tree"
  rm -rf "$tree/unrepaired"
  # With the compiler and flags of ./dev build, ccache has most of it already.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$python" -m pip "${options[@]}" \
    --disable-pip-version-check --no-cache-dir --no-deps \
    --wheel-dir "$tree/unrepaired" \
    --config-settings "build-dir=$tree" \
    --config-settings "cmake.define.KVFERRY_WERROR=$(warnings_are_errors)" "$root"
  PATH=$venv/bin:$PATH "$python" tools/repair_wheel.py "$tree"/unrepaired/*.whl \
    --build "$tree" --out "$root/dist" --build-packages "${BUILD_PACKAGES[@]}"
}

## test-packages [ARG...]: install a wheel and a git URL afresh, and test them
verb_test_packages() {
  locked need_packages "${BUILD_PACKAGES[@]}" "${PYTHON_PACKAGES[@]}" \
    "${TEST_PACKAGES[@]}" debootstrap
  locked need_requirements run test
  command -v micromamba >/dev/null || die "install micromamba first"
  KVFERRY_JOBS=$jobs KVFERRY_WERROR=$(warnings_are_errors) \
    "$python" -m pytest tests/packages --basetemp "$build/packages" "$@"
}
