# Opens a pull request when upstream has published a release that the catalog lacks.
name: catalog

on:
  schedule:
    - cron: 23 5 * * *
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency: catalog

jobs:
  update:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./
        with:
          command: ""
      - name: Look for new releases
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gatelab versions update --write catalog.yaml | tee "$RUNNER_TEMP/added"
      # This also runs after a release was refused, since the others have been added.
      - id: catalog
        if: ${{ !cancelled() }}
        run: git diff --quiet catalog.yaml || echo changed=true >> "$GITHUB_OUTPUT"
      # A pull request that a workflow opens starts no other workflow, so its evidence is gathered here.
      - name: Try the newest controller
        if: ${{ !cancelled() && steps.catalog.outputs.changed }}
        continue-on-error: true
        env:
          GATELAB_CATALOG: catalog.yaml
        run: gatelab run tls-passthrough cors grpc cross-namespace --envoy-gateway latest --markdown "$RUNNER_TEMP/report.md"
      - name: Open or refresh the pull request
        if: ${{ !cancelled() && steps.catalog.outputs.changed }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          touch "$RUNNER_TEMP/report.md"
          {
            sed 's/^/- /' "$RUNNER_TEMP/added"
            printf '\n%s\n\n' "Before merging, replace what is inherited (docs/versions.md says where each fact is found), and remove notRun from a release that passed."
            head -c 50000 "$RUNNER_TEMP/report.md"
          } > "$RUNNER_TEMP/body.md"
          title="Add new upstream releases to the catalog"
          git switch --create new-releases
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "$title" --message "$(cat "$RUNNER_TEMP/added")" catalog.yaml
          gh auth setup-git
          if [ -z "$(gh pr list --head new-releases --json number --jq '.[]')" ]; then
            git push --force origin new-releases
            gh pr create --head new-releases --title "$title" --body-file "$RUNNER_TEMP/body.md"
          elif gh pr view new-releases --json commits --jq '.commits | length' | grep -qx 1; then
            # With more commits, someone is filling in the facts, and their work must not be overwritten.
            git push --force origin new-releases
            gh pr edit new-releases --body-file "$RUNNER_TEMP/body.md"
          fi
