# What tools/wheels and tools/check-release share. It leaves them in an empty folder, with an sdist
# there and unpacked at $source. Linux only.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
root=$PWD kept=$PWD/build/release work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH BATCHFEED_TEST_DATA
export TMPDIR=$work BATCHFEED_CACHE=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# The core is the same for every Python, so it is compiled once.
if command -v ccache >/dev/null; then
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$work
fi

newest=3.15
core_tests=(tests/test_imports.py tests/codecs/test_{jpeg,png}.py)
threaded_tests=(tests/core tests/loader/test_{loader,errors,hazards}.py)

step() { echo "== $* (at $SECONDS s)"; }

# from_conda NAME ARGUMENTS...   makes that environment once, and prints its folder
from_conda() {
  [ -d "$kept/$1/conda-meta" ] || micromamba create -yq -p "$kept/$1" --override-channels -c conda-forge "${@:2}" >&2 ||
    { echo "micromamba could not install ${*:2}" >&2 && exit 1; }
  echo "$kept/$1"
}

# python_of VERSION   such as 3.10, or 3.14t for the free-threaded build
python_of() {
  local home
  home=$(from_conda "python-$1" "python=${1%t}" "python_abi=${1%t}=*_cp${1/./}")
  echo "$home/bin/python"
}

# environment NAME PYTHON PIP_ARGUMENTS...
environment() {
  "$2" -m venv --without-pip "$work/$1"
  pip --python "$work/$1/bin/python" install --quiet --no-compile "${@:3}"
}

# build_wheel PYTHON FOLDER ARGUMENTS...   then adds the oldest manylinux tag that is true of it
build_wheel() {
  rm -rf "$source/build" plain
  pip --python "$1" install --quiet --no-compile -r building.txt
  pip --python "$1" wheel --quiet --no-deps --no-build-isolation -w plain -C build-dir=build/native "${@:3}" "$source"
  # conda-forge's compilers write their own folder into the module's search path.
  wheel unpack --dest plain plain/*.whl >/dev/null
  patchelf --remove-rpath plain/*/batchfeed/_native.*so
  wheel pack --dest-dir plain plain/*/ >/dev/null
  auditwheel repair -w "$2" plain/*.whl 2>log || { cat log && exit 1; }
}

# try NAME TESTS...   runs the main job and those tests in that environment, with no compiler at hand
try() (
  export PATH=$work/$1/bin
  cd "$source"
  [ -d "$work/photos" ] || python examples/make_photos.py "$work/photos"
  python -m batchfeed run "$work/photos"
  PYTHON_GIL=1 python -m pytest -q -m "not frameworks" "${@:2}"
)

[ -x "$kept/tools/bin/pip" ] || python3 -m venv "$kept/tools"
export PATH=$kept/tools/bin:$PATH
pip install --quiet --no-compile "pip>=26" build wheel auditwheel patchelf cmake ninja scikit-build-core
# Only what git knows, or would know after `git add`, goes into the sdist.
snapshot() { git --git-dir="$work/repository/.git" --work-tree="$root" "$@"; }
git init --quiet "$work/repository"
snapshot add --all
snapshot -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign -m Snapshot
cd "$work"
git -C repository reset --quiet --hard
python -c 'from build import ProjectBuilder
print(*ProjectBuilder("repository").build_system_requires, sep="\n")' >building.txt
python -m build --sdist --no-isolation --skip-dependency-check --outdir . repository >log 2>&1 ||
  { cat log && exit 1; }
tar -xf ./*.tar.gz
source=$(realpath batchfeed-*/)
