name: infersweep
description: Run a benchmark sweep for LLM serving, and gate it against a baseline.
inputs:
  recipes:
    description: Files, folders or shipped names, one on each line.
    required: true
  cluster:
    description: A cluster profile. By default the sweep runs on the runner itself.
    default: ""
  fail-fast:
    description: Try the cheapest point first, and stop at the first final failure.
    default: "false"
  check:
    description: Have the engine's own parser check its commands first.
    default: "true"
  changed-since:
    description: Keep only the points that this commit did not have. It must have been fetched.
    default: ""
  baseline:
    description: A run's folder, or InferenceX's JSON, that the results must not fall behind.
    default: ""
  nightly:
    description: Run as `infersweep nightly` does, against the good nights in `runs`. It is in place of fail-fast and baseline.
    default: "false"
  runs:
    description: Where run folders go. On Slurm, the nodes must see it.
    default: runs
  artifact:
    description: The name under which the run's folder is uploaded. Empty for none.
    default: infersweep
  python:
    description: The interpreter, 3.11 to 3.13, to install with.
    default: python3
  environment:
    description: A virtualenv to install into, and to keep at this action's version. On Slurm, the nodes must see it.
    default: ""
outputs:
  run:
    description: The run's folder. Empty if there was nothing to run.
    value: ${{ steps.sweep.outputs.run }}
  report:
    description: The HTML report.
    value: ${{ steps.sweep.outputs.report }}
  ok:
    description: How many points are ok.
    value: ${{ steps.sweep.outputs.ok }}
  failed:
    description: How many points failed.
    value: ${{ steps.sweep.outputs.failed }}
  regressions:
    description: How many regressions the gate found.
    value: ${{ steps.sweep.outputs.regressions }}
  comparison:
    description: The comparison with the baseline, as Markdown for a pull request. Empty if there is none.
    value: ${{ steps.sweep.outputs.comparison }}
runs:
  using: composite
  # Inputs reach the scripts as variables, so that none is ever read as shell.
  steps:
    - id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        VENV: ${{ inputs.environment }}
      run: |
        VENV=${VENV:-$RUNNER_TEMP/infersweep}
        [[ -x $VENV/bin/pip ]] || "$PYTHON" -m venv "$VENV"
        # The version number does not change with every commit, so the files are compared.
        wanted=$(cd "$GITHUB_ACTION_PATH" && find ./*.py pyproject.toml constraints.txt backends orchestrator recipes runners \
          -type f ! -name '*.pyc' -exec sha256sum {} + | LC_ALL=C sort | sha256sum)
        home=$("$VENV/bin/python" -I -c 'import infersweep; print(*infersweep.__path__)' 2>/dev/null || :)
        if [[ ! $home -ef $GITHUB_ACTION_PATH && $(cat "$VENV/.action" 2>/dev/null) != "$wanted" ]]; then
          "$VENV/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
          echo "$wanted" > "$VENV/.action"
        fi
        echo "program=$VENV/bin/infersweep" >> "$GITHUB_OUTPUT"
    - id: sweep
      shell: bash
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        RECIPES: ${{ inputs.recipes }}
        CLUSTER: ${{ inputs.cluster }}
        FAIL_FAST: ${{ inputs.fail-fast }}
        CHECK: ${{ inputs.check }}
        CHANGED_SINCE: ${{ inputs.changed-since }}
        BASELINE: ${{ inputs.baseline }}
        NIGHTLY: ${{ inputs.nightly }}
        RUNS: ${{ inputs.runs }}
      run: |
        mapfile -t recipes < <(grep . <<< "$RECIPES")
        options=("--runs=$RUNS" ${CLUSTER:+"--cluster=$CLUSTER"} ${BASELINE:+"--baseline=$BASELINE"})
        options+=(${CHANGED_SINCE:+"--changed-since=$CHANGED_SINCE"})
        command=run
        if [[ $NIGHTLY == true ]]; then command=nightly; elif [[ $FAIL_FAST == true ]]; then options+=(--fail-fast); fi
        if [[ $CHECK == false ]]; then options+=(--no-check); fi
        # With exec, the runner's signals reach the supervisor.
        exec "$PROGRAM" "$command" "${options[@]}" -- "${recipes[@]}"
    # The runner kills a cancelled step within seconds, which may be too soon for the cluster.
    - if: always() && steps.sweep.outputs.run != ''
      shell: bash
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        RUN: ${{ steps.sweep.outputs.run }}
      run: '"$PROGRAM" cancel "$RUN"'
    - if: always() && steps.sweep.outputs.run != '' && inputs.artifact != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: |
          ${{ steps.sweep.outputs.run }}
          !${{ steps.sweep.outputs.run }}/jobs/*/*/artifacts/*/inputs.json
