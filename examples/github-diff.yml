# Comments on each pull request with the requests that it answers differently, and fails if it opens or breaks any.
# Copy it to .github/workflows/, and replace OWNER/gatelab@REF with where you keep gatelab.
name: gateway diff

on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  diff:
    runs-on: ubuntu-latest
    steps:
      # What is checked out is the merge, so its first parent is the target branch.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
      - uses: OWNER/gatelab@REF
        with:
          command: diff
          args: --base HEAD^1 . --fail-on opened,error
