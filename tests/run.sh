#!/bin/bash
# Runs the checks of `make test`, and adds up their results.
# Usage: run.sh one RESULT SECONDS COMMAND...   runs a check, and writes "PASSED FAILED SKIPPED" to RESULT
#        run.sh sum DIR                         adds up the results that DIR/*.expected name
# A cmocka program counts once for each of its tests; any other command counts once.
set -u

# Prints how many tests a cmocka log shows as started, passed and skipped. A test may run others within
# it, as in a guest.
count_tests() {
	awk '/\[ RUN +\] / { started++; running++ }
		running && /\[ +OK \] / { passed++; running-- }
		running && /\[ +SKIPPED \] / { skipped++; running-- }
		running && /\[ +FAILED +\] / { running-- }
		END { print started + 0, passed + 0, skipped + 0 }' "$1"
}

tidy_up() {
	awk -v dir="$TMPDIR/" 'index($2, dir) == 1 { print $2 }' /proc/mounts | xargs -r -n 1 fusermount3 -uz
	rm -rf --one-file-system "$TMPDIR"
}

run_one() {
	local result=$1 limit=$2 log=${1%.result}.log name=${1#build/results/} status passed started failed skipped
	shift 2
	mkdir -p "$(dirname "$result")"
	# Each check gets its own temporary folder, because a program that is killed cannot tidy up.
	TMPDIR=$(mktemp -d) && export TMPDIR
	trap tidy_up EXIT
	SECONDS=0
	timeout --foreground -k 10 "$limit" "$@" >"$log" 2>&1 </dev/null
	status=$?
	read -r started passed skipped < <(count_tests "$log")
	failed=$((started - passed - skipped))
	[ "$started" != 0 ] || passed=$((status == 0))
	[ "$status" = 0 ] || [ "$failed" -gt 0 ] || failed=1
	[ "$status" != 124 ] || echo "stopped after the limit of $limit s" >>"$log"
	if [ "$failed" = 0 ]; then
		printf 'ok   %4d s  %s\n' "$SECONDS" "${name%.result}"
		grep -a '^skipped: ' "$log" | sort -u
	else
		printf '%s\nFAIL %4d s  %s (all of its output is in %s)\n' \
			"$(tail -n 300 "$log")" "$SECONDS" "${name%.result}" "$log"
	fi
	echo "$passed $failed $skipped" >"$result"
}

sum() {
	local result passed=0 failed=0 skipped=0 p f s
	while read -r result; do
		p=0 f=1 s=0
		[ ! -f "$result" ] || read -r p f s <"$result"
		[ "$f" = 0 ] || echo "failed$([ -f "$result" ] || echo ' to build'): ${result%.result}"
		passed=$((passed + p)) failed=$((failed + f)) skipped=$((skipped + s))
	done < <(cat "$1"/*.expected | xargs -r -n 1)
	echo "$passed passed, $failed failed, $skipped skipped"
	[ "$failed" = 0 ] && [ "$passed" != 0 ]
}

case $1 in
one) run_one "${@:2}" ;;
sum) sum "$2" ;;
esac
