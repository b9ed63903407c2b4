# Defaults for gatelab's flags in this folder. Name the versions that you run in production.
# `gatelab versions` lists them.
envoy-gateway: VERSION
# manifests: k8s         # what check, diff and explain read when you name nothing
# exclude: [drafts]      # files and folders to leave out
# values: [live.yaml]    # for a chart, as in Helm
# var: {DOMAIN: a.test}  # fills ${DOMAIN}
# gateway-api: v1.5.1    # default: the release that the controller was built for
# channel: standard      # default: experimental
# kubernetes: "1.33"
# provider: local        # default: kind where Docker answers, else local
