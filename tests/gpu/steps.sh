# How check.sh runs its steps and writes its report. It sets `report`, `limit` and `small` before it reads this file.

# nerv goes on without the graph after this warning, so only its output tells of the failure.
FAILED_CAPTURE='cannot make a CUDA graph'
OUT_OF_TIME=124

work=$(mktemp -d) || exit 2
trap 'rm -rf "$work"' EXIT
# `timeout` takes its command out of our process group, so a signal has to be passed on.
trap 'kill $(cat "$work"/*.pid 2>/dev/null) $(jobs -p) 2>/dev/null; say "Stopped at $SECONDS s"; exit 1' INT TERM HUP

# The report grows as the steps end, so a check that is killed still leaves one.
say() { printf '%s\n' "$1" | tee -a "$report"; }

# The first fault is at the start of a log, and the last error at its end.
excerpt() {
    awk -v last="$(wc -l <"$1")" '
        NR <= 25 || NR > last - 25 { print "    " $0 }
        NR == 26 && last > 50 { print "    ..." }' "$1"
}

# failed NAME REASON [LOG]
failed() {
    say "$(echo "FAILED     $1: $2" && { (($# < 3)) || excerpt "$3"; })"
    echo "$1" >>"$work/failed"
}

# run_logged COMMAND...: runs it until the stage's deadline, and sets the caller's `log` and `status`.
run_logged() {
    local left=$((deadline - SECONDS))
    log=$(mktemp -p "$work") status=$OUT_OF_TIME
    ((left > 0)) || return
    timeout --kill-after=3 "$left" "$@" >"$log" 2>&1 </dev/null &
    echo $! >"$log.pid"
    wait $! 2>>"$log"
    status=$?
    rm -f "$log.pid"
    # A command that ignores SIGTERM ends by SIGKILL, with another status.
    ((status != 137 || SECONDS < deadline)) || status=$OUT_OF_TIME
}

# judge NAME STATUS LOG: reports a step, and returns whether it passed. With `shown` set, a pass shows its log too.
judge() {
    local warning
    if warning=$(grep -a -m 1 "$FAILED_CAPTURE" "$3"); then
        failed "$1" "$warning" "$3"
    elif (($2 == OUT_OF_TIME)); then
        failed "$1" "out of time" "$3"
    elif (($2 != 0)); then
        failed "$1" "exit status $2" "$3"
    else
        say "$(echo "ok         $1" && { [[ -z ${shown:-} ]] || excerpt "$3"; })"
        return 0
    fi
    return 1
}

# step NAME COMMAND...
step() {
    local log status
    run_logged "${@:2}"
    judge "$1" "$status" "$log"
}

# Most of a step's time goes into compiling kernels, so each core takes a step.
cores=$(env -u OMP_NUM_THREADS nproc)
side_by_side() {
    while (($(jobs -rp | wc -l) >= cores)); do wait -n; done
    "$@" &
}

# stage TITLE SECONDS COMMAND...: a stage has its own share of the limit, so one that hangs leaves time for the next.
# A small run is for slow machines, where only the whole limit counts.
stage() {
    say "== $1, at $SECONDS s"
    deadline=$((SECONDS + 1 + $2 * limit / USUAL_SECONDS))
    [[ -z $small ]] && ((deadline < limit)) || deadline=$limit
    "${@:3}"
    wait
}

conclude() {
    if [[ -s $work/failed ]]; then
        say "Failed after $SECONDS s: $(paste -sd ';' "$work/failed")"
        exit 1
    fi
    say "Passed${small:+ the small run} in $SECONDS s"
}
