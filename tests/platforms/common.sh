# shellcheck shell=bash
# Sourced by the checks in this directory. They run from the top of the repository, and stop at the first failure.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

# What on-target runs.
programs=(list-isas test-ops test-random test-attention octavo-run)

# build_targets PRESET TARGET...
build_targets() {
  local options=(--no-warn-unused-cli)
  [ "$1" = release ] || options+=(-DCMAKE_UNITY_BUILD=ON)  # build/ keeps the developer's choice
  cmake --preset "$1" "${options[@]}" >/dev/null
  cmake --build --preset "$1" --target "${@:2}" | { grep -v '^\[\|^ninja: no work' || true; }
}

# Converts each NAME.FORM.onnx into $work_directory/models, with its input NAME.npy and the native build's output.
prepare_models() {
  build_targets release octavo-convert octavo-run
  mkdir -p "$work_directory/models"
  local source name stem
  for source in "${OCTAVO_MODELS:-tests/platforms/models}"/*.onnx; do
    name=$(basename "$source" .onnx)
    stem=$work_directory/models/$name
    cp "$(dirname "$source")/${name%%.*}.npy" "$stem.input.npy"
    build/bin/octavo-convert "$source" -o "$stem.octavo" --quiet
    build/bin/octavo-run "$stem.octavo" "$stem.input.npy" -o "$stem.expected.npy" --no-onednn --quiet
  done
}
