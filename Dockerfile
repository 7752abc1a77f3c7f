# docker build --tag decree --build-arg VERSION="$(git describe --tags --always)" .
FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=unknown
ENV CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH GOFLAGS=-trimpath
RUN stamp="-s -w -X github.com/decree/decree/internal/observe/buildinfo.stamped=$VERSION" && \
    go build -ldflags "$stamp" -o /out/decree-node ./cmd/node && \
    go build -ldflags "$stamp" -o /out/decree ./cmd/client

FROM alpine:3.22
# A new volume takes its owner from the directory that it is mounted on.
RUN addgroup -g 10001 decree && adduser -D -H -u 10001 -G decree decree && \
    install -d -o decree -g decree -m 0700 /var/lib/decree /etc/decree
COPY --from=build /out/ /usr/local/bin/
USER 10001:10001
# With these addresses a node refuses to start until it has TLS and tokens.
ENV DECREE_NODE_DATA=/var/lib/decree/data
ENV DECREE_NODE_LISTEN=:7400
ENV DECREE_NODE_HTTP=:7401
ENV DECREE_NODE_PEER_LISTEN=:7402
EXPOSE 7400 7401 7402
HEALTHCHECK --interval=5s --timeout=5s --start-period=1m CMD ["decree-node", "ready"]
ENTRYPOINT ["decree-node"]
