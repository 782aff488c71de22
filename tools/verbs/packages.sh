# shellcheck shell=bash disable=SC2154
# The wheel, and the tests of each way to install.

## wheel [PYTHON]: build dist/kvferry-*.whl, for this Python or another
verb_wheel() {
  locked need_packages "${BUILD_PACKAGES[@]}" "${PYTHON_PACKAGES[@]}"
  if (($#)); then locked use_python "$1"; fi
  locked need_requirements run wheel
  locked build_wheel
}

python_tag() { "$1" -c 'import sys; print(sys.implementation.cache_tag)'; }

# Switches to a virtual environment of that Python.
use_python() {
  local tag
  tag=$(cd "$caller" && python_tag "$1") ||
    die "cannot run $1; name a Python, as in: ./dev wheel python3.12"
  venv=$root/.venv-$tag
  python=$venv/bin/python
  [[ -x $python && -e $venv/bin/pip ]] || (cd "$caller" && "$1" -m venv "$venv")
}

build_wheel() {
  local tree
  tree=$root/build-wheel-$(python_tag "$python")
  say "building the wheel in $tree"
  rm -rf "$tree/unrepaired"
  # With the compiler and flags of ./dev build, ccache has most of it already.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$python" -m pip wheel \
    --disable-pip-version-check --no-build-isolation --no-cache-dir --no-deps \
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
