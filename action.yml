name: Stormlab
description: Installs Stormlab and runs `stormlab test`

inputs:
  args:
    description: >-
      The paths and options for `stormlab test`, separated by spaces or newlines. Quotes group words, and nothing is
      expanded.
    default: ""
  working-directory:
    description: The directory in which `stormlab test` runs.
    default: "."

runs:
  using: composite
  steps:
    - name: Hash Stormlab's source
      id: source
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        hash=$(action/hash-source)
        # A binary from one runner image may need a newer glibc than another has.
        echo "cache-key=stormlab-${ImageOS:-$RUNNER_OS}-$RUNNER_ARCH-$hash" >>"$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/stormlab/bin" >>"$GITHUB_PATH"

    - id: cache
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/stormlab
        key: ${{ steps.source.outputs.cache-key }}

    - name: Build Stormlab
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        rustup toolchain install 1.100 --profile minimal --no-self-update
        rustup run 1.100 cargo install --locked --force --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/stormlab" \
          --target-dir "$RUNNER_TEMP/stormlab-build"

    # `actions/cache` saves only after a successful job, so each job with a finding would build again.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/stormlab
        key: ${{ steps.source.outputs.cache-key }}

    - name: Run stormlab test
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        STORMLAB_ARGS: ${{ inputs.args }}
      run: exec "$GITHUB_ACTION_PATH/action/run-test"
