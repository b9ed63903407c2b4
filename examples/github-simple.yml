# Checks the manifests in k8s/ on each pull request, and rehearses their next upgrade.
# Copy it to .github/workflows/, and replace OWNER/gatelab@REF with where you keep gatelab.
name: gateway

on: pull_request

permissions:
  contents: read

jobs:
  gateway:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/gatelab@REF
        with:
          command: check
          args: k8s
          envoy-gateway: "1.8"
      - uses: OWNER/gatelab@REF
        with:
          command: upgrade
          args: k8s --from envoy-gateway=1.8 --to envoy-gateway=1.9
