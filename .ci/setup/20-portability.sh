#!/usr/bin/env bash
# What tests/portability needs: qemu, a cross compiler, Debian's Python for arm64, a numpy
# without OpenBLAS, and Python 3.10.
set -euo pipefail
tools=$PWD/.toolchains
mkdir -p "$tools"

# unpack ARCHITECTURE ROOT APT-COMMAND...: the files of the packages that the command downloads.
unpack() (
  # apt keeps its state in a scratch folder, so the host gains no foreign architecture.
  local architecture=$1 root=$2 state
  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  rm -rf "$root"
  mkdir -p "$state/lists/partial" "$state/archives/partial" "$root/usr/lib"
  ln -s usr/lib "$root/lib"
  touch "$state/status"
  local apt=(apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1 -o Acquire::Retries=3
    -o Acquire::Languages=none)
  cd "$state/archives"
  "${apt[@]}" update || true
  "${apt[@]}" "${@:3}"
  for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
  done
)

unpack_arm64_python() {
  local root=$tools/aarch64.partial
  unpack arm64 "$root" install --download-only --no-install-recommends \
    python3-minimal libpython3-stdlib libpython3-dev libstdc++6 libgomp1

  local version
  version=$(readlink "$root/usr/bin/python3")
  "${VENV:-.venv}/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --target "$root/usr/lib/python3/dist-packages" --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
    numpy 'ml_dtypes!=0.7.0'
  # The emulated interpreter would take seconds for this, at every start.
  "/usr/bin/$version" -m compileall -q -j0 -x '/(tests?|f2py|config-.*)/' \
    "$root/usr/lib/$version" "$root/usr/lib/python3"
  mv "$root" "$tools/aarch64"
}

unpack_plain_numpy() {
  local root=$tools/plain-numpy.partial
  unpack amd64 "$root" download python3-numpy libblas3 liblapack3 libgfortran5 libquadmath0
  "${VENV:-.venv}/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps \
    --target "$root/usr/lib/python3/dist-packages" --upgrade 'ml_dtypes==0.5.*'
  "${VENV:-.venv}/bin/python" -m compileall -q -j0 -x '/(tests?|f2py)/' "$root/usr/lib/python3"
  mv "$root" "$tools/plain-numpy"
}

link_python_310() {
  local found
  for found in $(type -aP python3.10) "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10.*/bin/python; do
    if found=$("$found" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null); then
      ln -sfn "$found" "$tools/python3.10"
      return
    fi
  done
  if ! command -v micromamba >/dev/null; then
    echo "Debian has no Python 3.10. Put one on PATH, or install pyenv's, or micromamba." >&2
    return 1
  fi
  micromamba create --yes --quiet --prefix "$tools/conda-python" --channel conda-forge python=3.10
  ln -sfn "$tools/conda-python/bin/python" "$tools/python3.10"
}

if [[ $(uname -m) == x86_64 ]]; then
  bash .ci/apt-install qemu-user g++-aarch64-linux-gnu
  [[ -d $tools/aarch64 ]] || unpack_arm64_python
  [[ -d $tools/plain-numpy ]] || unpack_plain_numpy
fi
[[ -x $tools/python3.10 ]] || link_python_310
