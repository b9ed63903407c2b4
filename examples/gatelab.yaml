# The three newest controllers on the Gateway API that each was built for, in both channels,
# and one pair from outside upstream's table.
matrix:
  envoy-gateway: [1.7, 1.8, 1.9]
  gateway-api: supported
  channel: [standard, experimental]
  exclude:
    # Gateway API v1.4 has no TLSRoute in its standard channel.
    - {gateway-api: 1.4, channel: standard}
  include:
    - {envoy-gateway: 1.7.1, gateway-api: 1.5.1}
