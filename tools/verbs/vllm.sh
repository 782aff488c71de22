# shellcheck shell=bash
# shellcheck disable=SC2154  # dev and tools/setup.sh set root, build and python.

vllm_venv=$root/.venv-vllm

# vLLM pins its own PyTorch, so it gets an environment of its own. Its wheel
# and those of FlashInfer, NIXL and Dynamo come without their requirements, most
# of which are GPU kernels and compilers that the tests never reach.
need_vllm() {
  local wanted=$root/tools/requirements/vllm.txt
  local wheels=(vllm==0.35.0 flashinfer-python==0.7.6.post1 nixl==1.5.2
    nixl-cu13==1.5.2 ai-dynamo==1.6.1) stamp
  stamp=$(cat "$wanted" && echo "${wheels[*]}")
  [[ $stamp == "$(cat "$vllm_venv/installed.txt" 2>/dev/null)" ]] && return
  say "installing ${wheels[0]} in $vllm_venv (about 7 GB)"
  [[ -x $vllm_venv/bin/pip ]] || "$python" -m venv "$vllm_venv"
  local pip=("$vllm_venv/bin/python" -m pip install --disable-pip-version-check
    --quiet --no-compile)
  "${pip[@]}" --no-warn-conflicts -r "$wanted"
  "${pip[@]}" --no-deps "${wheels[@]}"
  echo "$stamp" >"$vllm_venv/installed.txt"
}

run_with_vllm() {
  locked build_product
  locked need_vllm
  # Without cached bytecode, importing vLLM takes a minute each time.
  PATH=$build/bin:$PATH PYTHONPATH=$root/tests/vllm:$build/python \
    PYTHONDONTWRITEBYTECODE='' "$vllm_venv/bin/python" "$@"
}

## test-vllm [ARG...]: test the vLLM connector, in vLLM's engine core and in whole servers
verb_test_vllm() { run_with_vllm -m pytest -o testpaths=tests/vllm "$@"; }

## vllm serve MODEL [ARG...]: run a vLLM server on the CPU, as the tests do
verb_vllm() { run_with_vllm -m rig.command "$@"; }

## bench-vllm [step|servers [ARG...]]: measure the connector's step, and a pair beside NIXL
verb_bench_vllm() {
  local name names=(step servers)
  (($# == 0)) || names=("$1")
  for name in "${names[@]}"; do
    [[ $name == step || $name == servers ]] ||
      die "there is no benchmark \"$name\"; choose step or servers"
    check "bench-vllm $name" run_with_vllm "bench/vllm_$name.py" "${@:2}"
  done
}
