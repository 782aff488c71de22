# shellcheck shell=bash
# The steps that ./dev's verbs share. Each is quick and silent when it has
# nothing to do. The caller sets `root` to the checkout.

build=$root/build
venv=$root/.venv
python=$venv/bin/python
jobs=${KVFERRY_JOBS:-$(nproc)}

say() { echo "dev: $*" >&2; }

die() {
  say "$*"
  exit 1
}

# Runs a step while no other ./dev of this checkout runs one. The step sees
# neither stdin nor stdout, which belong to the user's command.
locked() {
  mkdir -p "$root/build"
  {
    if ! flock --nonblock 9; then
      say "waiting for another ./dev in this checkout"
      flock 9
    fi
    # Closed for the step, or a daemon that it starts would keep the lock.
    "$@" 9>&-
  } 9>"$root/build/.dev-lock" </dev/null >&2
}

# Installs those of the Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    local told
    told=$root/build/.named-$(cksum <<<"$*" | cut -d ' ' -f 1)
    if [[ ! -e $told ]]; then
      say "this system has no apt-get, so install its equivalents of these" \
        "Debian packages yourself: $*"
      touch "$told"
    fi
    return
  fi

  local installed package missing=() as_root=()
  installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' \
    "$@" 2>/dev/null || true)
  for package; do
    [[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local by_hand="as root, run: apt-get install ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "packages are missing; $by_hand"
    as_root=(sudo)
  fi
  say "installing with apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq ||
    say "could not update the package lists, so trying the old ones"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
    --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" ||
    die "could not install the packages; $by_hand"
}

# Installs tools/requirements/NAME.txt, for each name, into the virtual
# environment.
need_requirements() {
  if [[ ! -x $python || ! -e $venv/bin/pip ]]; then
    # The system's Python is the one whose headers python3-dev has.
    local system=/usr/bin/python3
    [[ -x $system ]] || system=python3
    say "making a virtual environment in $venv"
    "$system" -m venv "$venv"
  fi

  local site name wanted
  for site in "$venv"/lib/python3*/site-packages; do
    # Relative, so that the checkout can move.
    [[ -e $site/kvferry-build.pth ]] ||
      echo ../../../../build/python >"$site/kvferry-build.pth"
  done
  for name; do
    wanted=$root/tools/requirements/$name.txt
    cmp -s "$wanted" "$venv/installed-$name.txt" && continue
    say "installing with pip: $(grep -v '^#' "$wanted" | xargs)"
    "$python" -m pip install --disable-pip-version-check --quiet -r "$wanted"
    cp "$wanted" "$venv/installed-$name.txt"
  done
}

# Warnings are errors only with the compiler that CI uses, so that a newer one
# cannot stop a user's first build.
warnings_are_errors() {
  if [[ $(${CXX:-c++} --version) == *"(Debian 12."* ]]; then echo ON; else echo OFF; fi
}

# Makes sure that $build is configured with these -DNAME=VALUE settings. Others
# keep their values, so that switching between verbs rebuilds nothing.
configure() {
  local cache=$build/CMakeCache.txt setting
  if ! grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$cache" ||
    [[ ! -e $build/build.ninja ]]; then
    say "configuring $build"
    cmake --fresh -S "$root" -B "$build" -G Ninja --log-level=WARNING \
      -DCMAKE_BUILD_TYPE=Release -DKVFERRY_WERROR="$(warnings_are_errors)" \
      -DKVFERRY_TESTS=OFF -DKVFERRY_PYTHON=OFF "$@"
    return
  fi
  for setting; do
    setting=${setting#-D}
    if [[ $(sed -n "s/^${setting%%=*}:[A-Z]*=//p" "$cache") != "${setting#*=}" ]]; then
      say "configuring $build"
      # A failure must not leave settings that look applied.
      cmake -S "$root" -B "$build" --log-level=WARNING "$@" ||
        { rm -f "$build/build.ninja" && return 1; }
      return
    fi
  done
}

# Builds the targets in $build, or all of them.
compile() {
  ninja -C "$build" -j "$jobs" "$@" |
    sed -u -E '/^ninja: (Entering directory|no work to do)|Re-checking globbed/d'
}
