# shellcheck shell=bash disable=SC2154
# The kit that runs the whole product on an offline GPU machine.

kit_tools=$build/gpu-kit

## gpu-kit: fill dist/gpu-kit, for tests/gpu/all on a machine with a GPU
verb_gpu_kit() {
  command -v nvcc >/dev/null || die "the kit needs the CUDA Toolkit; put its bin folder on PATH"
  verb_build gpu_test gpu_test_emulated
  locked need_conda python python=3.12
  verb_wheel "$conda_prefixes/python/bin/python"
  PATH=$venv/bin:$PATH "$python" tools/gpu_kit.py --wheel dist/kvferry-*-cp312-*.whl \
    --programs "$build"/bin/gpu_test{,_emulated} \
    --requirements tools/requirements/gpu-kit.txt --out dist/gpu-kit
}

need_gpu_machine() {
  local wanted=$root/tools/requirements/gpu-machine.txt machine=$kit_tools/machine
  cmp -s "$wanted" "$machine/installed.txt" && return
  say "installing what a GPU machine has, in $machine"
  "$conda_prefixes/python/bin/python" -m venv --clear "$machine"
  "$machine/bin/python" -m pip install --disable-pip-version-check --quiet --no-compile -r "$wanted"
  cp "$wanted" "$machine/installed.txt"
}

## rehearse-gpu-kit FOLDER [STAGE...]: build the kit, and run its stages on host memory
verb_rehearse_gpu_kit() {
  (($#)) || die "name a folder for the results, as in: ./dev rehearse-gpu-kit build/results"
  verb_gpu_kit
  locked need_gpu_machine
  cd "$caller" || return
  exec "$kit_tools/machine/bin/python" "$root/tests/gpu/stages.py" --device cpu "$@"
}
