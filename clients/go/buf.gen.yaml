# Run by `cargo xtask generate`. go.mod pins the plugins.
version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      path: bulkhead
      value: bulkhead.internal/client/bulkheadv1
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=bulkhead.internal/client
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=bulkhead.internal/client
inputs:
  - directory: ../../proto
