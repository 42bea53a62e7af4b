# Sourced by each check, whose argument is a build directory. Changes to an empty directory outside the checkout.
set -euo pipefail
source_root=$(realpath "$(dirname "$0")/../..")
build_directory=$(realpath "${1:-$source_root/build}")
temp_directory=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$temp_directory"' EXIT
cd "$temp_directory"
"$build_directory/bin/write-test-models"

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# Runs a build of minimal.c on two pixels with the nearest-neighbor x2 model, and checks its dynamic dependencies.
check_upscales() {
  printf 'P6 2 1 255\nabcXYZ' > in.ppm
  "$1" nearest.octavo in.ppm out.ppm
  printf 'P6 4 2 255\nabcabcXYZXYZabcabcXYZXYZ' | cmp - out.ppm
  rm out.ppm
  local extra_libraries
  extra_libraries=$(readelf -d "$1" | grep NEEDED |
    grep -Ev '\[(ld-linux.*|lib(c|m|pthread|gcc_s|stdc\+\+|c\+\+|octavo_shared))\.so' || true)
  [[ -z $extra_libraries ]] || fail "$1 needs more than the system's libraries: $extra_libraries"
}

# Builds consumer/, a project that enables only C, with these CMake options.
check_consumer() {
  cp -r "$source_root/tests/packaging/consumer" "$source_root/runtime/examples/minimal.c" .
  cmake -S consumer -B consumer/build -G Ninja "$@"
  cmake --build consumer/build
  check_upscales consumer/build/consumer
}

# Two releases of a codec may compress the same pixels differently.
check_same_pixels() {
  /usr/bin/python3 -c 'import sys; from PIL import Image; a, b = map(Image.open, sys.argv[1:])
sys.exit((a.size, a.tobytes()) != (b.size, b.tobytes()))' "$1" "$2" || fail "$1 and $2 differ"
}
