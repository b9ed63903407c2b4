terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
    helm       = { source = "hashicorp/helm" }
    kubectl    = { source = "alekc/kubectl" }
  }
}

variable "edited" { default = false }
variable "late" { default = false }
variable "release" { default = "v1.8.3" }
variable "stamp" {
  default   = "canary-of-the-first-apply"
  sensitive = true
}

resource "helm_release" "controller" {
  name    = "eg"
  chart   = "${path.module}/${var.release}/gateway-helm"
  version = var.release
}

resource "kubernetes_namespace_v1" "library" {
  metadata { name = "library" }
}

locals {
  namespace = kubernetes_namespace_v1.library.metadata[0].name
}

resource "kubernetes_service_v1" "shelves" {
  metadata {
    name      = "shelves"
    namespace = local.namespace
  }
  spec {
    port { port = 80 }
  }
}

resource "kubernetes_secret_v1" "keys" {
  metadata {
    name      = "keys"
    namespace = local.namespace
  }
  data = { clerk = "canary-of-the-secret" }
}

resource "kubernetes_manifest" "front" {
  manifest = {
    apiVersion = "gateway.networking.k8s.io/v1"
    kind       = "Gateway"
    metadata   = { name = "front", namespace = local.namespace }
    spec       = { gatewayClassName = "eg", listeners = [{ name = "web", protocol = "HTTP", port = 80 }] }
  }
}

resource "terraform_data" "host" {
  input = var.late ? "later.test" : "books.test"
}

resource "kubectl_manifest" "books" {
  override_namespace = local.namespace
  yaml_body = yamlencode({
    apiVersion = "gateway.networking.k8s.io/v1"
    kind       = "HTTPRoute"
    metadata   = { name = "books" }
    spec = {
      parentRefs = [{ name = "front" }]
      hostnames  = [terraform_data.host.output]
      rules = [{
        filters     = [{ type = "RequestHeaderModifier", requestHeaderModifier = { set = [{ name = "x-stamp", value = var.stamp }] } }]
        backendRefs = [{ name = "shelves", port = 80 }]
      }]
    }
  })
}

resource "kubernetes_manifest" "staff" {
  count = var.edited ? 0 : 1
  manifest = {
    apiVersion = "gateway.envoyproxy.io/v1alpha1"
    kind       = "SecurityPolicy"
    metadata   = { name = "staff", namespace = local.namespace }
    spec = {
      targetRefs = [{ group = "gateway.networking.k8s.io", kind = "HTTPRoute", name = "books" }]
      apiKeyAuth = { credentialRefs = [{ name = "keys" }], extractFrom = [{ headers = ["x-key"] }] }
    }
  }
}

resource "helm_release" "news" {
  name          = "news"
  namespace     = local.namespace
  chart         = "${path.module}/chart"
  values        = [yamlencode({ path = var.edited ? "/today" : "/" })]
  set_sensitive = [{ name = "from", value = var.stamp }]
}
