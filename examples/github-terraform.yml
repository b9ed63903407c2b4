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
          persist-credentials: false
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
