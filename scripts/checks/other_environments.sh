# Sourced from the top of the checkout by the scripts that build Braid for other torch releases.
# Everything is kept in $BRAID_CHECK_DIR, so a second run downloads nothing and builds only what changed.
checkout=$PWD
work=$(realpath -m "${BRAID_CHECK_DIR:-build-checks}")
mkdir -p "$work"
unset PYTHONPATH
export OMP_WAIT_POLICY=passive

# Without a precompiled header, and at one depth below $work, pip's builds and these share their objects in ccache.
export CCACHE_BASEDIR=$work CCACHE_SLOPPINESS=include_file_mtime,include_file_ctime TMPDIR=$work
cmake_options=(-DCMAKE_BUILD_TYPE=Check "-DCMAKE_CXX_FLAGS_CHECK=-O${BRAID_CHECK_OPTIMIZE:-1} -DNDEBUG")
if command -v ccache >/dev/null; then
  cmake_options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON)
  cmake_options+=(-DCMAKE_CXX_COMPILER="$(command -v "${CXX:-c++}")") # pip would call it by another name
fi

# make_environment NAME: $work/NAME gets Python and torch. NAME is torch-VERSION, from PyPI, or conda-cpu.
make_environment() {
  local prefix=$work/$1 tools=(numpy pyyaml pytest pytest-xdist expecttest scikit-build-core 'transformers>=5,<6')
  [[ ! -e $prefix/ready ]] || return 0
  case $1 in
    torch-*)
      python3 -m venv "$prefix"
      tools+=("torch==${1#torch-}.*" torchvision)
      ;;
    conda-cpu) micromamba create -y -p "$prefix" -c conda-forge 'pytorch>=2.11=cpu_mkl_py311*' torchvision pip ;;
    *) echo "Unknown environment '$1': give torch-VERSION or conda-cpu" >&2 && exit 2 ;;
  esac
  "$prefix/bin/python" -m pip install -q "${tools[@]}"
  touch "$prefix/ready"
}

# build_for NAME [TARGET...]: builds the checkout's last commit in $work/NAME-source, with that environment's torch.
build_for() {
  local name=$1 source=$work/$1-source options=("${cmake_options[@]}")
  shift
  make_environment "$name"
  git init -q "$source"
  git -C "$source" fetch -q "$checkout" HEAD
  git -C "$source" checkout -q --force FETCH_HEAD
  # A CPU-only build must do without the Toolkit even on a machine that has one.
  [[ $name != conda-cpu ]] || options+=(-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
  cmake -S "$source" -B "$source/build" -G Ninja "${options[@]}" --no-warn-unused-cli \
    -DPython_EXECUTABLE="$work/$name/bin/python" -DBRAID_BUILD_TESTS=ON
  cmake --build "$source/build" --parallel "$(nproc)" --target "${@:-all}" -- -k 0
  ln -sf ../../build/libbraid.so "$source/python/torch_braid/libbraid.so"
}
