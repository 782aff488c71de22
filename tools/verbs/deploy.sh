# shellcheck shell=bash
# shellcheck disable=SC2154  # tools/setup.sh sets the variables.

deploy_tools=$build/deploy-tools

need_deploy_tools() {
  local wanted="kubernetes-helm kubernetes-server>=1.34 kubernetes-client etcd prometheus"
  if [[ $(cat "$deploy_tools/installed.txt" 2>/dev/null) != "$wanted" ]]; then
    command -v micromamba >/dev/null || die "install micromamba first"
    say "installing with micromamba: $wanted"
    rm -rf "$deploy_tools"
    # shellcheck disable=SC2086
    micromamba create --quiet --yes --prefix "$deploy_tools" --channel conda-forge $wanted
    echo "$wanted" >"$deploy_tools/installed.txt"
  fi
  if [[ -x $deploy_tools/bin/promtool ]] || command -v promtool >/dev/null; then return; fi
  command -v apt-get >/dev/null || die "install Prometheus's promtool first"
  # conda-forge has no promtool. Debian's is unpacked, since installing its
  # package would start a server.
  local package=prometheus unpacked=$deploy_tools/debian
  if apt-cache show promtool &>/dev/null; then package=promtool; fi
  mkdir -p "$unpacked"
  (cd "$unpacked" && apt-get -qq download "$package") ||
    die "could not download $package; as root, run: apt-get update"
  dpkg-deb --extract "$unpacked/$package"_*.deb "$unpacked"
  mv "$unpacked/usr/bin/promtool" "$deploy_tools/bin"
  rm -r "$unpacked"
}

## test-deploy [ARG...]: test the chart on a real API server, and its pods in namespaces
verb_test_deploy() {
  locked need_packages bubblewrap buildah debootstrap iproute2 nftables openssl shellcheck
  locked build_product
  locked need_requirements deploy
  locked need_deploy_tools
  PYTHONPATH=$root/tests/deploy:$root/tests/python locked "$python" -m kube.image
  PATH=$deploy_tools/bin:$PATH run_pytest -o testpaths=tests/deploy "$@"
}
