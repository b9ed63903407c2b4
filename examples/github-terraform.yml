# Comments on each pull request with the requests that its plan will answer differently.
# Copy it to .github/workflows/, replace OWNER/gatelab@REF with where you keep gatelab, and add your login to the backend.
# A plan runs the pull request's providers with your credentials, so do not run this for forks.
name: gateway plan

on:
  pull_request:

permissions:
  contents: read
  pull-requests: write

jobs:
  diff:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      # What is checked out is the merge, so its first parent is the target branch.
      - name: Take gatelab.yaml from the target branch, so that a change cannot allow its own differences
        run: |
          rm -rf gatelab.yaml gatelab.yml
          git ls-tree --name-only HEAD^1 gatelab.yaml gatelab.yml | xargs -r git checkout HEAD^1 --
      - uses: opentofu/setup-opentofu@v1
        with:
          tofu_wrapper: false
      # plan.json holds sensitive values, so it is not uploaded.
      - run: |
          tofu init -input=false
          tofu plan -input=false -out tf.plan
          tofu show -json tf.plan > plan.json
      - uses: OWNER/gatelab@REF
        with:
          command: diff
          args: --plan plan.json --fail-on opened,error
