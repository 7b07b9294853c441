#!/usr/bin/env bash
# Outputs a cache key for the binary. The action's ref would not do: a branch or tag can move.
set -euo pipefail
cd "$GITHUB_ACTION_PATH/../.."

digest=$(find Cargo.toml Cargo.lock ledger schemas verify -type f -print0 | LC_ALL=C sort -z | xargs -0 cksum | git hash-object --stdin)
# A binary built on a newer image may need a newer C library.
echo "key=ledger-${ImageOS:-$RUNNER_OS}-$RUNNER_ARCH-$digest" >>"$GITHUB_OUTPUT"
