# Runs each cell of the matrix in gatelab.yaml as a job of its own, and puts one grid in the last job's summary.
# Copy it to .github/workflows/, and replace OWNER/gatelab@REF with where you keep gatelab.
name: gateway matrix

on: pull_request

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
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
