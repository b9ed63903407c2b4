# Checks the manifests in k8s/ on each pull request, and rehearses their next upgrade.
# Copy it to .github/workflows/, and replace OWNER/gatelab@REF with where you keep gatelab.
name: gateway

on:
  pull_request:
  # A pull request can use only its own cache and that of its target branch. Name your default branch here.
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gateway:
    runs-on: ubuntu-latest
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
          command: check
          args: k8s
          envoy-gateway: "1.8"
      - uses: OWNER/gatelab@REF
        with:
          command: upgrade
          args: k8s --from envoy-gateway=1.8 --to envoy-gateway=1.9
