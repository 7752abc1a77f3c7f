version: v2
modules:
  - path: .
    includes: [api, internal/wire]
breaking:
  use: [FILE]
