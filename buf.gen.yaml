version: v2
plugins:
  - local: .tools/protoc-gen-go
    out: .
    opt: paths=source_relative
  - local: .tools/protoc-gen-go-grpc
    out: .
    opt: paths=source_relative
  - local: .tools/protoc-gen-grpc-gateway
    out: internal/transport/gateway
    strategy: all
    opt:
      - standalone=true
      - module=github.com/decree/decree/api
      - grpc_api_configuration=api/routes.yaml
