# From the repository's root:
#   REGISTRY=registry.example.com/bulkhead docker buildx bake -f deploy/docker-bake.hcl --push

variable "REGISTRY" {
  default = "localhost/bulkhead"
}

variable "TAG" {
  default = "0.1.0"
}

target "default" {
  matrix     = { image = ["provider-svc", "controller-svc"] }
  name       = image
  target     = image
  dockerfile = "deploy/Dockerfile"
  platforms  = ["linux/amd64", "linux/arm64"]
  tags       = ["${REGISTRY}/${image}:${TAG}"]
}
