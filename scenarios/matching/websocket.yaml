name: a WebSocket reaches the backend of its path
needs: [HTTPRouteBackendProtocolWebSocket]
backends:
  chat: {protocol: http}
steps:
  - apply:
      - ../../fixtures/matching/websocket.yaml
      - ../../fixtures/common/http-gateway.yaml
  - websocket: ws://web.test/chat/7
    expect: {status: 101, backend: chat, received: {path: /chat/7}}
  - websocket: ws://web.test/other
    expect: {status: 404}
