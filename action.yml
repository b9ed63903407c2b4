name: gatelab
description: Test Gateway API routes and upgrades on Envoy Gateway, with real traffic in a throw-away cluster
branding:
  icon: shuffle
  color: purple

inputs:
  command:
    description: run, check, diff, matrix, upgrade or report. Empty only puts gatelab on the PATH
    default: run
  args:
    description: Suites, files and further flags. Quotes group words; nothing else in them is interpreted
  envoy-gateway:
    description: The controller's version; for matrix, a list with commas
  gateway-api:
    description: Gateway API's version, or a file or URL; for matrix, a list with commas
  channel:
    description: standard or experimental; for matrix, a list with commas
  kubernetes:
    description: Kubernetes's version; for matrix, a list with commas
  provider:
    description: auto, kind or local
  working-directory:
    description: Where paths and gatelab.yaml are looked for
    default: .
  summary:
    description: Whether to add the report to the job's summary
    default: "true"
  comment:
    description: For diff, whether to post the report on the pull request and keep that comment up to date
    default: "true"
  token:
    description: For the comment; it needs the permission to write to pull requests
    default: ${{ github.token }}

outputs:
  exit-code:
    description: 0 if all held, 1 for a failure, 2 for bad input, 3 if the environment failed
    value: ${{ steps.run.outputs.exit-code }}
  reports:
    description: A folder with report.json, report.xml (JUnit), report.md and report.html
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    - id: keys
      shell: bash
      env:
        STACK: >-
          ${{ inputs.command }} ${{ inputs.args }} ${{ inputs.envoy-gateway }} ${{ inputs.gateway-api }}
          ${{ inputs.channel }} ${{ inputs.kubernetes }} ${{ inputs.provider }} ${{ inputs.working-directory }}
      run: '"$GITHUB_ACTION_PATH/scripts/action/keys"'

    - id: release
      shell: bash
      env:
        RELEASES: https://github.com/${{ github.action_repository || github.repository }}/releases
      run: '"$GITHUB_ACTION_PATH/scripts/action/download"'

    - id: program
      if: steps.release.outputs.installed != 'true'
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/gatelab/bin
        key: ${{ steps.keys.outputs.program }}
    - if: steps.release.outputs.installed != 'true' && steps.program.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action/build"'
    - if: steps.release.outputs.installed != 'true' && steps.program.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/gatelab/bin
        key: ${{ steps.keys.outputs.program }}

    - id: downloads
      if: inputs.command != '' && inputs.command != 'report'
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/gatelab/cache
        # A saved key ends in a digest of the contents. The newest for the same inputs is taken, or else any.
        key: ${{ steps.keys.outputs.downloads }}
        restore-keys: |
          ${{ steps.keys.outputs.downloads }}-
          ${{ steps.keys.outputs.any-downloads }}-

    # It also runs if gatelab could not be installed, and then sets the outputs for a failed environment.
    - id: run
      if: ${{ !cancelled() && inputs.command != '' }}
      shell: bash
      env:
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_ENVOY_GATEWAY: ${{ inputs.envoy-gateway }}
        INPUT_GATEWAY_API: ${{ inputs.gateway-api }}
        INPUT_CHANNEL: ${{ inputs.channel }}
        INPUT_KUBERNETES: ${{ inputs.kubernetes }}
        INPUT_PROVIDER: ${{ inputs.provider }}
        INPUT_SUMMARY: ${{ inputs.summary }}
      run: '"$GITHUB_ACTION_PATH/scripts/action/run"'

    - if: >-
        !cancelled() && inputs.command == 'diff' && inputs.comment == 'true' && steps.run.outputs.reports != ''
        && github.event.pull_request.number
      shell: bash
      env:
        REPORT: ${{ steps.run.outputs.reports }}/report.md
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        COMMENT_KEY: ${{ github.workflow }} ${{ github.job }} ${{ github.action }} ${{ strategy.job-index }}
        TOKEN: ${{ inputs.token }}
      run: '"$GITHUB_ACTION_PATH/scripts/action/comment" "$REPORT"'

    # A failed test has downloaded as much as a passed one. After any other failure the cache may be half full.
    - id: contents
      if: >-
        always() && steps.downloads.outcome == 'success'
        && (steps.run.outputs.exit-code == '0' || steps.run.outputs.exit-code == '1')
      shell: bash
      env:
        PREFIX: ${{ steps.keys.outputs.downloads }}
      run: '"$GITHUB_ACTION_PATH/scripts/action/contents"'
    - if: >-
        always() && steps.contents.outputs.key != ''
        && steps.contents.outputs.key != steps.downloads.outputs.cache-matched-key
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/gatelab/cache
        key: ${{ steps.contents.outputs.key }}
