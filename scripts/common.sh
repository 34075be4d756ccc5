# shellcheck shell=bash
# Shared by the scripts beside it: the Debian packages that each job needs, and how to get them.
# shellcheck disable=SC2034

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

library_packages=(
  g++ cmake ninja-build ccache pkgconf
  libasio-dev libboost-context-dev libboost-dev libceres-dev libcli11-dev libfccp-dev libfmt-dev
  libibverbs-dev libnuma-dev libpugixml-dev libsimgrid-dev libspdlog-dev libtomlplusplus-dev
  libarchive-dev libprotozero-dev nlohmann-json3-dev rapidjson-dev zlib1g-dev
)
kernel_packages=(clang-22 clang-tools-22 lld-22 llvm-22)
python_packages=(pybind11-dev python3-dev)
test_packages=(
  git iproute2 libamdhip64-dev libbenchmark-dev libgmock-dev libgtest-dev librapidcheck-dev
  openmpi-bin "${python_packages[@]}"
)
guest_packages=(busybox-static ibverbs-providers iproute2 kmod qemu-system-x86 xz-utils)

# Installs those of the named packages that are missing. Without apt, it leaves that to the user.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Installing ${missing[*]}" >&2
  "${apt[@]}" update >&2
  # Debian 12 has clang 22 in its security archive, which debootstrap does not list. The system's
  # own list stays as it is.
  if [[ ${missing[*]} == *-22* ]] && ! apt-cache show clang-22 &>/dev/null &&
    grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    mkdir -p build
    echo 'deb http://deb.debian.org/debian-security bookworm-security main' |
      cat /etc/apt/sources.list - >build/sources.list
    apt+=(-o "Dir::Etc::SourceList=$PWD/build/sources.list")
    "${apt[@]}" update >&2
  fi
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

# Sets up build/. The arguments are CMake options.
configure_release() { cmake --preset release --log-level=WARNING "$@" >/dev/null; }

# As configure_release, with the GPU kernels, and the Python package for the python3 on the PATH.
configure_products() {
  configure_release -DLOCKSTEP_GPU_KERNELS=ON -DLOCKSTEP_PYTHON=ON \
    -DPython_EXECUTABLE="$(python3 -c 'import sys; print(sys.executable)')" "$@"
}

build_release() { cmake --build build --parallel "$(nproc)" --target "$@" >&2; }

# Builds these targets in a build/ that has the GPU kernels and the tests, and installs what that needs.
build_with_tests() {
  install_packages "${library_packages[@]}" "${kernel_packages[@]}" "${test_packages[@]}"
  if ! grep -qs 'LOCKSTEP_GPU_KERNELS:BOOL=ON' build/CMakeCache.txt ||
    ! grep -qs 'LOCKSTEP_PYTHON:BOOL=ON' build/CMakeCache.txt ||
    ! grep -qs 'LOCKSTEP_TESTS:BOOL=ON' build/CMakeCache.txt; then
    configure_products -DLOCKSTEP_TESTS=ON
  fi
  build_release "$@"
}

# run_tests FOLDER [CTEST_ARGUMENT...]. Some tests mostly wait, so one more runs than there are cores.
run_tests() {
  ctest --test-dir "$1" --output-on-failure --parallel $(($(nproc) + 1)) --label-exclude verbs "${@:2}"
}
