name: ledger gate
description: Fail on a non-finite score, an unexplained drift or a rewritten record.

inputs:
  base:
    description: >-
      The commit that holds the policy and the baselines. By default, the base of the pull request or merge group,
      or the commit before a push. If there is none, the latest run is gated on its own.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  working-directory:
    description: A folder of the project whose ledger is gated.
    default: .
  binary:
    description: The path of a `ledger` that is already installed. By default, the action builds its own and caches it.
    default: ""
  artifact:
    description: The name of the artifact that gets the reports. Leave it empty to upload none.
    default: ledger-report

outputs:
  decision:
    description: "`pass`, `fail`, `unchecked` or `error`."
    value: ${{ steps.gate.outputs.decision }}
  reports:
    description: The folder that holds report.html, report.md, report.xml and report.json.
    value: ${{ steps.gate.outputs.reports }}

runs:
  using: composite
  steps:
    - id: source
      name: Identify the source of ledger
      if: inputs.binary == ''
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/source-key.sh"

    - id: restore
      name: Restore the binary
      if: inputs.binary == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/ledger-install
        key: ${{ steps.source.outputs.key }}

    - name: Build ledger
      if: inputs.binary == '' && steps.restore.outputs.cache-hit != 'true'
      shell: bash
      # From its own folder, so that the gated project's toolchain file and cargo settings do not apply.
      run: cd "$GITHUB_ACTION_PATH/../.." && cargo install --locked --force --path . --root "$RUNNER_TEMP/ledger-install"

    # Saved now, since `actions/cache` saves nothing after a job that fails.
    - name: Cache the binary
      if: inputs.binary == '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/ledger-install
        key: ${{ steps.source.outputs.key }}

    - id: gate
      name: Gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_BASE: ${{ inputs.base }}
        GATE_BINARY: ${{ inputs.binary }}
      run: bash "$GITHUB_ACTION_PATH/gate.sh"

    - name: Upload the reports
      if: always() && inputs.artifact != '' && steps.gate.outputs.reports != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.reports }}
