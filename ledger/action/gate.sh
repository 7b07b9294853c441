#!/usr/bin/env bash
# Gates the ledger of the current folder, leaves the report in every format, and exits as `ledger gate` did.
set -euo pipefail

ledger=${GATE_BINARY:-$RUNNER_TEMP/ledger-install/bin/ledger}
base=$GATE_BASE
gate=("$ledger" gate)

# Before a branch's first push, GitHub gives a commit of zeros.
if [[ $base =~ ^0*$ ]]; then
  echo "::warning title=ledger::This event has no base commit, so no baseline or history was checked. Set the input 'base'."
  gate+=(--require-scores)
else
  # `actions/checkout` fetches one commit. If a fetch fails, the gate says what is missing.
  if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
    git fetch --quiet --no-tags --unshallow origin "$(git rev-parse HEAD)" || true
  fi
  if ! git rev-parse --quiet --verify --end-of-options "$base^{commit}" >/dev/null &&
    git fetch --quiet --no-tags --end-of-options origin "${base#origin/}"; then
    base=$(git rev-parse FETCH_HEAD)
  fi
  gate+=("--base=$base")
fi

# This call also writes the annotations and the step summary.
status=0
"${gate[@]}" || status=$?
case $status in
  0) decision=pass ;;
  1) decision=fail ;;
  3) decision=unchecked ;;
  *) decision=error ;;
esac
echo "decision=$decision" >>"$GITHUB_OUTPUT"

if [[ $decision != error ]]; then
  reports=$(mktemp -d "$RUNNER_TEMP/ledger-report.XXXXXX")
  for output in html:html markdown:md junit:xml json:json; do
    env -u GITHUB_ACTIONS -u GITHUB_STEP_SUMMARY "${gate[@]}" --format "${output%:*}" >"$reports/report.${output#*:}" || true
  done
  echo "reports=$reports" >>"$GITHUB_OUTPUT"
fi
exit "$status"
