# shellcheck shell=bash

## serve-example [ARG...]: serve a small model, prefill and decode apart, on the CPU
verb_serve_example() {
  locked build_product
  locked need_requirements test
  cd "$caller"
  exec "$python" "$root/examples/serve.py" "$@"
}
