# Runs each cell of the matrix in gatelab.yaml as a job of its own, and puts one grid in the last job's summary.
# Copy it to .github/workflows/, and replace OWNER/gatelab@REF with where you keep gatelab.
name: gateway matrix

on:
  pull_request:
  # A pull request can use only its own cache and that of its target branch. Name your default branch here.
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      # What is checked out is the merge, so its first parent is the target branch.
      - name: Take gatelab.yaml from the target branch, so that a change cannot allow its own faults
        if: github.event_name == 'pull_request'
        run: |
          rm -rf gatelab.yaml gatelab.yml
          git ls-tree --name-only HEAD^1 gatelab.yaml gatelab.yml | xargs -r git checkout HEAD^1 --
      - uses: OWNER/gatelab@REF
        with:
          command: ""
      - id: plan
        run: |
          matrix=$(gatelab matrix --plan)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  cell:
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      # What is checked out is the merge, so its first parent is the target branch.
      - name: Take gatelab.yaml from the target branch, so that a change cannot allow its own faults
        if: github.event_name == 'pull_request'
        run: |
          rm -rf gatelab.yaml gatelab.yml
          git ls-tree --name-only HEAD^1 gatelab.yaml gatelab.yml | xargs -r git checkout HEAD^1 --
      - id: gatelab
        uses: OWNER/gatelab@REF
        with:
          command: matrix
          args: tls-passthrough cors
          envoy-gateway: ${{ matrix.envoy-gateway }}
          gateway-api: ${{ matrix.gateway-api }}
          channel: ${{ matrix.channel }}
          kubernetes: ${{ matrix.kubernetes }}
          summary: "false"
      - if: ${{ !cancelled() && steps.gatelab.outputs.reports }}
        uses: actions/upload-artifact@v6
        with:
          name: cell-${{ strategy.job-index }}
          path: ${{ steps.gatelab.outputs.reports }}/report.json

  grid:
    needs: cell
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: cell-*
          path: cells
      - uses: OWNER/gatelab@REF
        with:
          command: ""
      - run: find cells -name report.json -exec gatelab report --markdown "$GITHUB_STEP_SUMMARY" {} +
