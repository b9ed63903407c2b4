# The releases that gatelab knows, built into the program. docs/versions.md explains the fields.
# `gatelab versions update --write catalog.yaml` adds to this file, and keeps only these opening comments.
# A release has a sha256 only where it is known to be that of the published file.
schema: 1
defaultKubernetes: v1.34
kubernetes:
  v1.29.4:
    nodeImage: >-
      kindest/node:v1.29.4@sha256:3abb816a5b1061fb15c6e9e60856ec40d56b7b52bcea5f5f1350bc6e2320b6f8
    kind: v0.27.0
    oldestKind: v0.27.0
    envtest: v1.29.4
  v1.29.14:
    nodeImage: >-
      kindest/node:v1.29.14@sha256:8703bd94ee24e51b778d5556ae310c6c0fa67d761fae6379c8e0bb480e6fea29
    kind: v0.27.0
    oldestKind: v0.27.0
    envtest: v1.29.5
  v1.30.3:
    nodeImage: >-
      kindest/node:v1.30.3@sha256:bf91e1ef2f7d92bb7734b2b896b3dddea98f0496b34d96e37dd5d7df331b7e56
    kind: v0.27.0
    oldestKind: v0.27.0
    envtest: v1.30.3
  v1.30.13:
    nodeImage: >-
      kindest/node:v1.30.13@sha256:397209b3d947d154f6641f2d0ce8d473732bd91c87d9575ade99049aa33cd648
    kind: v0.29.0
    oldestKind: v0.27.0
    envtest: v1.30.3
  v1.31.4:
    nodeImage: >-
      kindest/node:v1.31.4@sha256:2cb39f7295fe7eafee0842b1052a599a4fb0f8bcf3f83d96c7f4864c357c6c30
    kind: v0.27.0
    oldestKind: v0.27.0
    envtest: v1.31.0
  v1.31.14:
    nodeImage: >-
      kindest/node:v1.31.14@sha256:6f86cf509dbb42767b6e79debc3f2c32e4ee01386f0489b3b2be24b0a55aac2b
    kind: v0.31.0
    oldestKind: v0.27.0
    envtest: v1.31.0
  v1.32.3:
    nodeImage: >-
      kindest/node:v1.32.3@sha256:b36e76b4ad37b88539ce5e07425f77b29f73a8eaaebf3f1a8bc9c764401d118c
    kind: v0.27.0
    oldestKind: v0.27.0
    envtest: v1.32.0
  v1.32.11:
    nodeImage: >-
      kindest/node:v1.32.11@sha256:5fc52d52a7b9574015299724bd68f183702956aa4a2116ae75a63cb574b35af8
    kind: v0.31.0
    oldestKind: v0.27.0
    envtest: v1.32.0
  v1.33.4:
    nodeImage: >-
      kindest/node:v1.33.4@sha256:25a6018e48dfcaee478f4a59af81157a437f15e6e140bf103f85a2e7cd0cbbf2
    kind: v0.30.0
    oldestKind: v0.27.0
    envtest: v1.33.0
  v1.33.7:
    nodeImage: >-
      kindest/node:v1.33.7@sha256:d26ef333bdb2cbe9862a0f7c3803ecc7b4303d8cea8e814b481b09949d353040
    kind: v0.31.0
    oldestKind: v0.27.0
    envtest: v1.33.0
  v1.34.3:
    nodeImage: >-
      kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
    kind: v0.31.0
    oldestKind: v0.27.0
    envtest: v1.34.1
  v1.35.0:
    nodeImage: >-
      kindest/node:v1.35.0@sha256:452d707d4862f52530247495d180205e029056831160e22870e37e3f6c1ac31f
    kind: v0.31.0
    oldestKind: v0.27.0
    envtest: v1.35.0
  v1.35.5:
    nodeImage: >-
      kindest/node:v1.35.5@sha256:ce977ae6d65918d0b58a5f8b5e940429c2ce42fa3a5619ec2bbc60b949c0ac95
    kind: v0.32.0
    oldestKind: v0.32.0
    envtest: v1.35.0
  v1.36.1:
    nodeImage: >-
      kindest/node:v1.36.1@sha256:3489c7674813ba5d8b1a9977baea8a6e553784dab7b84759d1014dbd78f7ebd5
    kind: v0.32.0
    oldestKind: v0.32.0
    envtest: v1.36.2
gatewayApi:
  minors:
    v1.0:
      oldestKubernetes:
        standard: v1.25
        experimental: v1.25
    v1.1:
      oldestKubernetes:
        standard: v1.25
        experimental: v1.25
    v1.2:
      oldestKubernetes:
        standard: v1.25
        experimental: v1.25
    v1.3:
      oldestKubernetes:
        standard: v1.25
        experimental: v1.25
    v1.4:
      oldestKubernetes:
        standard: v1.25
        experimental: v1.25
    v1.5:
      oldestKubernetes:
        standard: v1.31
        experimental: v1.31
    v1.6:
      oldestKubernetes:
        standard: v1.31
        experimental: v1.32
  releases:
    v1.0.0: {}
    v1.1.0: {}
    v1.1.1: {}
    v1.2.0: {}
    v1.2.1: {}
    v1.3.0: {}
    v1.4.0: {}
    v1.4.1:
      sha256:
        standard: 73b91b77f6be023a8c92c969fc664e5bd3b1a28aea59eac9ebc904607354dad2
    v1.5.0: {}
    v1.5.1:
      sha256:
        standard: 751002b3b91a87f7ae3bd2517c79a47a8d7ed6702901808a1cf9bd97d284f9b8
    v1.6.0: {}
    v1.6.1:
      sha256:
        standard: 24d931f22abd8e40c973264319ead7cfa09d0fb7716b7ab1ee2ff174cb063a73
        experimental: d7fa77650e4ef28fca0411536fcb5e237deb4d50301cfded3be49d9a1b7bbd02
    v1.6.2: {}
    v1.6.3: {}
    v1.7.0: {}
    v1.7.1: {}
envoyGateway:
  ownKinds:
    Backend: v1alpha1
    BackendTrafficPolicy: v1alpha1
    ClientTrafficPolicy: v1alpha1
    EnvoyExtensionPolicy: v1alpha1
    EnvoyPatchPolicy: v1alpha1
    EnvoyProxy: v1alpha1
    HTTPRouteFilter: v1alpha1
    SecurityPolicy: v1alpha1
  minors:
    v1.2:
      oldestKubernetes: v1.28
      newestKubernetes: v1.31
      endOfLife: "2025-05-06"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1alpha2
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
        BackendTLSPolicy: v1alpha3
    v1.3:
      oldestKubernetes: v1.29
      newestKubernetes: v1.32
      endOfLife: "2025-07-30"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1alpha2
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
        BackendTLSPolicy: v1alpha3
    v1.4:
      oldestKubernetes: v1.30
      newestKubernetes: v1.33
      endOfLife: "2025-11-13"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1alpha2
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
        BackendTLSPolicy: v1alpha3
    v1.5:
      oldestKubernetes: v1.30
      newestKubernetes: v1.33
      endOfLife: "2026-02-13"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1alpha2
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
        BackendTLSPolicy: v1alpha3
    v1.6:
      oldestKubernetes: v1.30
      newestKubernetes: v1.33
      endOfLife: "2026-05-13"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1alpha3
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
        BackendTLSPolicy: v1
    v1.7:
      oldestKubernetes: v1.32
      newestKubernetes: v1.35
      endOfLife: "2026-08-05"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1alpha3
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
        BackendTLSPolicy: v1
      ifEnabled:
        XListenerSet: v1alpha1
    v1.8:
      oldestKubernetes: v1.32
      newestKubernetes: v1.35
      endOfLife: "2026-11-08"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
        GRPCRoute: v1
        TLSRoute: v1
        BackendTLSPolicy: v1
        ListenerSet: v1
      optional:
        TCPRoute: v1alpha2
        UDPRoute: v1alpha2
    v1.9:
      oldestKubernetes: v1.33
      newestKubernetes: v1.36
      endOfLife: "2027-02-14"
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1
        TCPRoute: v1
        UDPRoute: v1
        BackendTLSPolicy: v1
        ListenerSet: v1
    v1.10:
      oldestKubernetes: v1.34
      newestKubernetes: v1.37
      required:
        GatewayClass: v1
        Gateway: v1
        HTTPRoute: v1
        ReferenceGrant: v1beta1
      optional:
        GRPCRoute: v1
        TLSRoute: v1
        TCPRoute: v1
        UDPRoute: v1
        BackendTLSPolicy: v1
        ListenerSet: v1
  releases:
    v1.2.8:
      gatewayApi: v1.2.1
      envoy: v1.32.4
    v1.3.3:
      gatewayApi: v1.2.1
      envoy: v1.33.3
      notRun: true
    v1.4.6:
      gatewayApi: v1.3.0
      envoy: v1.34.10
      notRun: true
    v1.5.9:
      gatewayApi: v1.3.0
      envoy: v1.35.8
    v1.6.0:
      gatewayApi: v1.4.0
      envoy: v1.36.2
      notRun: true
    v1.6.7:
      gatewayApi: v1.4.1
      envoy: v1.36.6
      sha256: 9a250c698d78b92c670d9d2bd6bd54615f1dee41ddd520ece9704edf63088df8
      notRun: true
    v1.7.0:
      gatewayApi: v1.4.1
      envoy: v1.37.0
      notRun: true
    v1.7.1:
      gatewayApi: v1.4.1
      envoy: v1.37.1
    v1.7.2:
      gatewayApi: v1.4.1
      envoy: v1.37.2
      notRun: true
    v1.7.3:
      gatewayApi: v1.4.1
      envoy: v1.37.2
      notRun: true
    v1.7.4:
      gatewayApi: v1.4.1
      envoy: v1.37.3
      notRun: true
    v1.7.5:
      gatewayApi: v1.4.1
      envoy: v1.37.5
      notRun: true
    v1.8.0:
      gatewayApi: v1.5.1
      envoy: v1.38.0
      notRun: true
    v1.8.1:
      gatewayApi: v1.5.1
      envoy: v1.38.1
      notRun: true
    v1.8.2:
      gatewayApi: v1.5.1
      envoy: v1.38.3
      notRun: true
    v1.8.3:
      gatewayApi: v1.5.1
      envoy: v1.38.3
      sha256: 37a62afe9bb07d87e86c5c2cff32f046f17397cb4fca9f2a741165826212d781
    v1.8.4:
      gatewayApi: v1.5.1
      notRun: true
    v1.8.5:
      gatewayApi: v1.5.1
      notRun: true
    v1.8.6:
      gatewayApi: v1.5.1
      envoy: v1.38.5
      notRun: true
    v1.9.0:
      gatewayApi: v1.6.1
      envoy: v1.39.0
      sha256: a83dea73466ee6528f0d23f86d36573fbf1f305c822d986a63e262e32594481a
    v1.9.1:
      gatewayApi: v1.6.1
      envoy: v1.39.1
      notRun: true
    v1.9.2:
      gatewayApi: v1.6.1
      notRun: true
    v1.9.3:
      gatewayApi: v1.6.1
      notRun: true
    v1.9.4:
      gatewayApi: v1.6.1
      envoy: v1.39.6
      notRun: true
    v1.10.0:
      gatewayApi: v1.6.1
      envoy: v1.40.2
      sha256: f87f4d59b983aa760da52a2a0002c612028106fe69beefdf3d30cfb03905944e
      notRun: true
