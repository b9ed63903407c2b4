# Comments on each pull request with the requests that it answers differently, and fails if it opens or breaks any.
# Copy it to .github/workflows/, and replace OWNER/gatelab@REF with where you keep gatelab.
name: gateway diff

on:
  pull_request:
  # A pull request can use only its own cache and that of its target branch. Name your default branch here.
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  diff:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      # What is checked out is the merge, so its first parent is the target branch. gatelab takes `allow`, `fail-on`
      # and `manifests` from there.
      - if: github.event_name == 'pull_request'
        uses: OWNER/gatelab@REF
        with:
          command: diff
          args: --base HEAD^1 . --fail-on opened,error
      - name: Fill the cache for pull requests
        if: github.event_name == 'push'
        continue-on-error: true
        uses: OWNER/gatelab@REF
        with:
          command: check
          args: .
