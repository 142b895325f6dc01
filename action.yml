name: fqtool verify
description: Hold a quantized TFLite model to its gates, and put the report in the job summary.
branding:
  icon: check-circle
  color: green

inputs:
  original:
    description: >-
      The float model or, without `quantized`, a model with NumericVerify operators.
      If empty, every [models.NAME] of fqtool.toml or pyproject.toml is verified.
    default: ""
  quantized:
    description: The model to judge.
    default: ""
  data:
    description: The samples. May be left to fqtool.toml or pyproject.toml.
    default: ""
  labels:
    description: The true class of each sample.
    default: ""
  baseline:
    description: A baseline file to hold the model to.
    default: ""
  args:
    description: More flags for `fqtool verify`, quoted as in a shell, such as `--min-sqnr 20`.
    default: ""
  report-directory:
    description: Where report.json, report.html, report.md and report.xml are written.
    default: fqtool-report
  python-version:
    description: The Python to install fqtool in. If empty, the `fqtool` already on the PATH is used.
    default: "3.12"

outputs:
  passed:
    description: '"true" if every gate held, else "false".'
    value: ${{ steps.verify.outputs.passed }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.python-version != ''
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      if: inputs.python-version != ''
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # In a container job, this Python finds its own library only so. Later steps keep their environment.
        if [ "$RUNNER_OS" = Linux ]; then
          export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
          echo "libraries=$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"
        fi
        "$PYTHON" -m venv "$RUNNER_TEMP/fqtool"
        bin="$RUNNER_TEMP/fqtool/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/fqtool/Scripts"
        "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "program=$bin/fqtool" >> "$GITHUB_OUTPUT"

    # Inputs reach the script as variables, never as its text, so that no file name can run a command.
    - id: verify
      shell: bash
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        ORIGINAL: ${{ inputs.original }}
        QUANTIZED: ${{ inputs.quantized }}
        DATA: ${{ inputs.data }}
        LABELS: ${{ inputs.labels }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
        REPORTS: ${{ inputs.report-directory }}
      run: |
        [ -z "$LIBRARIES" ] || export LD_LIBRARY_PATH="$LIBRARIES"
        command=("${PROGRAM:-fqtool}" verify)
        [ -z "$ORIGINAL" ] || command+=("$ORIGINAL")
        [ -z "$QUANTIZED" ] || command+=("$QUANTIZED")
        [ -z "$DATA" ] || command+=(--data "$DATA")
        [ -z "$LABELS" ] || command+=(--labels "$LABELS")
        [ -z "$BASELINE" ] || command+=(--baseline "$BASELINE")
        for form in json html md xml; do
          command+=(--report "$REPORTS/report.$form")
        done
        words=$(printf '%s' "$ARGS" | xargs -n 1 printf '%s\n')
        while IFS= read -r word; do
          [ -z "$word" ] || command+=("$word")
        done <<< "$words"
        # A project's table is written even if one model cannot be read, so the file decides, not the status.
        rm -f -- "$REPORTS/report.md"
        status=0
        "${command[@]}" || status=$?
        if [ -f "$REPORTS/report.md" ]; then
          cat "$REPORTS/report.md" >> "$GITHUB_STEP_SUMMARY"
        else
          printf '## fqtool verify: could not run\n\nThe log of this step says why.\n' >> "$GITHUB_STEP_SUMMARY"
        fi
        if [ "$status" -eq 0 ]; then passed=true; else passed=false; fi
        echo "passed=$passed" >> "$GITHUB_OUTPUT"
        exit "$status"
