# shellcheck shell=bash
# shellcheck disable=SC2154  # dev and tools/setup.sh set root, build and python.

vllm_venv=$root/.venv-vllm

# vLLM pins its own PyTorch, so it gets an environment of its own. Its wheel
# and FlashInfer's come without their requirements, most of which are GPU
# kernels and compilers that the tests never reach.
need_vllm() {
  local wanted=$root/tools/requirements/vllm.txt
  local wheels=(vllm==0.35.0 flashinfer-python==0.7.6.post1) stamp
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

## test-vllm [ARG...]: test the vLLM connector against vLLM's own engine core
verb_test_vllm() { run_with_vllm -m pytest -o testpaths=tests/vllm "$@"; }

## bench-vllm [ARG...]: measure what the vLLM connector adds to a step
verb_bench_vllm() { run_with_vllm bench/vllm_step.py "$@"; }
