# shellcheck shell=bash
# Sourced by the scripts in this directory that run several steps.
export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL

failure_log=$(mktemp)
trap 'rm "$failure_log"' EXIT

# run_step NAME COMMAND... prints the command's output in one block, because steps run concurrently. A failure is
# recorded and the other steps go on.
run_step() {
  local output status=0 start=$SECONDS
  output=$(TIMEFORMAT='CPU time: %0U s user, %0S s system' && { time "${@:2}"; } 2>&1) || status=$?
  printf '\n== %s (from %d s to %d s, exit status %d)\n%s\n' "$1" "$start" "$SECONDS" "$status" "$output"
  [ $status -eq 0 ] || echo "FAILED: $1" >>"$failure_log"
}

finish_steps() {
  wait
  printf '\n== Finished in %d s\n' "$SECONDS"
  cat "$failure_log"
  [ ! -s "$failure_log" ]
}
