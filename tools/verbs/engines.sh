# shellcheck shell=bash
# shellcheck disable=SC2154  # dev and tools/setup.sh set root, build and python.

# An engine pins its own PyTorch, so it gets an environment of its own. Takes
# its name, and the wheels that come without their requirements, most of which
# are GPU kernels and compilers that the tests never reach.
need_engine() {
  local home=$root/.venv-$1 wanted=$root/tools/requirements/$1.txt stamp
  shift
  stamp=$(cat "$wanted" && echo "$*")
  [[ $stamp == "$(cat "$home/installed.txt" 2>/dev/null)" ]] && return
  say "installing $1 in $home (about 7 GB)"
  [[ -x $home/bin/pip ]] || "$python" -m venv "$home"
  local pip=("$home/bin/python" -m pip install --disable-pip-version-check
    --quiet --no-compile)
  "${pip[@]}" --no-warn-conflicts -r "$wanted"
  "${pip[@]}" --no-deps "$@"
  echo "$stamp" >"$home/installed.txt"
}

# Takes the engine's name, and a command.
run_with_engine() {
  # Without cached bytecode, importing an engine takes a minute each time.
  PATH=$root/.venv-$1/bin:$build/bin:$PATH PYTHONDONTWRITEBYTECODE='' \
    PYTHONPATH=$root/tests/$1:$root/tests/python:$build/python "${@:2}"
}

run_with_vllm() {
  locked build_product
  locked need_engine vllm vllm==0.35.0 flashinfer-python==0.7.6.post1 \
    nixl==1.5.2 nixl-cu13==1.5.2 ai-dynamo==1.6.1
  run_with_engine vllm python "$@"
}

need_sglang() {
  locked build_product
  locked need_engine sglang sglang==1.0.1
}

# PyTorch and Mooncake listen on every interface, so these get only loopback.
run_sglang_apart() {
  need_sglang
  locked need_packages iproute2
  run_with_engine sglang unshare --map-root-user --net \
    sh -c 'ip link set lo up && exec python "$@"' sh "$@"
}

## test-sglang [ARG...]: test the SGLang backend, on its pool classes and in whole servers
verb_test_sglang() { run_sglang_apart -m pytest -o testpaths=tests/sglang "$@"; }

## sglang ARG...: run an SGLang server on the CPU, as the tests do; or "router ARG..."
verb_sglang() {
  need_sglang
  run_with_engine sglang python -m sglang_rig.command "$@"
}

## bench-sglang [ARG...]: measure a pair of SGLang servers beside Mooncake
verb_bench_sglang() { run_sglang_apart bench/sglang_servers.py "$@"; }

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
