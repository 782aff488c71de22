# shellcheck shell=bash disable=SC2154
# The wheel, and the tests of each way to install.

## wheel [PYTHON]: build dist/kvferry-*.whl, for this Python or another
verb_wheel() {
  locked need_packages "${BUILD_PACKAGES[@]}" "${PYTHON_PACKAGES[@]}"
  if (($#)); then locked use_python "$1"; fi
  locked need_requirements run wheel
  locked need_conda wheel "${WHEEL_CONDA_PACKAGES[@]}"
  locked build_wheel
}

# CUDA 12.8 is the first to know Blackwell, and runs on every driver from 525 on.
WHEEL_CONDA_PACKAGES=(ucx=1.22 cuda-version=12.8 cuda-nvcc-impl cuda-cudart-static cuda-cudart
  cuda-nvtx-dev)
conda_prefixes=$build/conda

# Usage: need_conda NAME PACKAGE... Installs them in $conda_prefixes/NAME.
need_conda() {
  local prefix=$conda_prefixes/$1
  [[ $(cat "$prefix/installed.txt" 2>/dev/null) == "${*:2}" ]] && return
  command -v micromamba >/dev/null || die "install micromamba first"
  say "installing with micromamba: ${*:2}"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${@:2}"
  echo "${*:2}" >"$prefix/installed.txt"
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
  local tree conda=$conda_prefixes/wheel
  tree=$root/build-wheel-$(python_tag "$python")
  say "building the wheel in $tree"
  rm -rf "$tree/unrepaired"
  # With the compiler and flags of ./dev build, ccache has most of it already.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$python" -m pip wheel \
    --disable-pip-version-check --no-build-isolation --no-cache-dir --no-deps \
    --wheel-dir "$tree/unrepaired" \
    --config-settings "build-dir=$tree" \
    --config-settings "cmake.define.CUDAToolkit_ROOT=$conda" \
    --config-settings "cmake.define.CMAKE_CUDA_COMPILER=$conda/bin/nvcc" \
    --config-settings cmake.define.KVFERRY_CUDA=ON \
    --config-settings "cmake.define.KVFERRY_WERROR=$(warnings_are_errors)" "$root"
  PATH=$venv/bin:$PATH "$python" tools/repair_wheel.py "$tree"/unrepaired/*.whl \
    --conda "$conda" --out "$root/dist" --build-packages "${BUILD_PACKAGES[@]}"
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
