MODULE  := github.com/decree/decree
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -X $(MODULE)/internal/observe/buildinfo.stamped=$(VERSION)
# Where `go install` would put a program.
BINDIR  ?= $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)
TOOLS   := $(CURDIR)/.tools
# What `make test` tests, and extra flags for `go test`, such as -race.
PACKAGES  ?= ./...
TESTFLAGS ?=
# How many seeds `make simulate` runs, and how long `make fuzz` gives each target.
SEEDS      ?= 10000
RAFT_SEEDS ?= 1000
FUZZTIME   ?= 15s
# The messages as they were last generated, which a change must not break.
PROMISED := test/e2e/compat/testdata/messages.binpb
# Makes a target in each SDK whose language is installed, and says which it skips.
EACH_SDK := go run ./internal/local/localsdk/each
# As in the archives. Only the race detector needs cgo.
export CGO_ENABLED := $(if $(findstring -race,$(TESTFLAGS)),1,0)
# Database servers go here if the machine has none.
export PATH := $(PATH):$(TOOLS)/db/bin

.PHONY: build install dist demo demo-sql demo-saga demo-outbox demo-workflow demo-typescript demo-python demo-java sdks nats-server kafka test test-sdks test-bench bench jepsen campaign explore simulate mutants fuzz lint lint-dashboard lint-sdks generate unbroken clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/decree ./cmd/client
	go build -ldflags '$(LDFLAGS)' -o bin/decree-node ./cmd/node

install: build
	mkdir -p '$(BINDIR)'
	install bin/decree bin/decree-node '$(BINDIR)'

# Static archives for Linux and macOS, the npm package, the wheel and the jars, in dist/.
dist:
	go run ./tools/dist -version '$(VERSION)' -ldflags '$(LDFLAGS)' $(DISTFLAGS)

demo: build
	go build -o bin/decree-demo ./examples/demo
	bin/decree-demo

# This one needs the node's fault hooks, to strike at an exact step.
demo-sql: build
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go build -tags faults -o bin/decree-node-faults ./cmd/node
	go build -o bin/decree-demo ./examples/demo
	bin/decree-demo sql

demo-saga: build
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go build -o bin/decree-demo ./examples/demo
	bin/decree-demo saga

demo-outbox: build nats-server
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go build -o bin/decree-demo ./examples/demo
	bin/decree-demo outbox

demo-workflow: build
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go build -o bin/decree-demo ./examples/demo
	bin/decree-demo workflow

demo-typescript demo-python demo-java: demo-%: build
	$(MAKE) -C sdk/$* build
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go build -tags faults -o bin/decree-node-faults ./cmd/node
	go build -o bin/decree-demo ./examples/demo
	bin/decree-demo $*

sdks:
	@$(EACH_SDK) build

# Builds the pinned broker into Go's cache, so that no test's time goes on that.
nats-server:
	@go -C tools/nats tool nats-server --version

# Fetches the pinned broker into Maven's cache, likewise.
kafka:
	@go run ./internal/local/localkafka/provide

# The tests on real processes mostly wait, so several packages share two cores well.
# Go does not know that they build the node, and would take a pass from its cache after a change to that.
# The SDKs' own tests run unless PACKAGES picks some.
test: nats-server kafka
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go test -p 3 -count=1 $(TESTFLAGS) $(PACKAGES)
	@$(EACH_SDK) $(if $(filter ./...,$(PACKAGES)),test)
	@go run ./internal/local/localdb/provide
	@go run ./internal/local/localkafka/provide

test-sdks:
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	@$(EACH_SDK) test

test-bench:
	go test -C bench ./...

# Run nothing else meanwhile. BENCHFLAGS='-only soak' is the half hour at saturation.
bench: nats-server
	@go run ./internal/local/localdb/provide '$(TOOLS)/db'
	go run -C bench . -plot ../docs/curve.svg $(BENCHFLAGS)

# Every workload under every fault, on both sizes of cluster: about ten minutes.
jepsen: nats-server
	go run ./jepsen-like --scenario blocking
	go run ./jepsen-like --workload all --faults all --nodes 3,5 --duration 40s

# Fault runs and simulated seeds, until the goals of docs/fault-runs.md are met, or FOR a time. It goes on where it stopped.
campaign: nats-server
	go run ./jepsen-like --campaign runs/campaign $(if $(FOR),--for $(FOR))

# Every order of messages in small cases, on the real state machines.
explore:
	go test ./jepsen-like/internal/explore -count=1 -v -timeout=0 -long

simulate:
	go test ./jepsen-like/internal/sim -count=1 -v -timeout=0 -run Promises -seeds $(SEEDS)
	go test ./jepsen-like/internal/sim -count=1 -v -timeout=0 -run Workflows -seeds $(SEEDS)
	go test ./jepsen-like/internal/raftsim -count=1 -v -timeout=0 -run Promises -seeds $(RAFT_SEEDS)

# Plants protocol bugs one at a time, and fails unless each is caught.
mutants:
	go run ./jepsen-like/mutants

# Left alone, minimizing new inputs would take up a short run.
fuzz:
	go test ./internal/input/script -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZTIME) -fuzzminimizetime 1s
	go test ./internal/cluster/replica -run '^$$' -fuzz FuzzEntry -fuzztime $(FUZZTIME) -fuzzminimizetime 1s
	go test ./internal/cluster/replica -run '^$$' -fuzz FuzzSnapshot -fuzztime $(FUZZTIME) -fuzzminimizetime 1s

lint: unbroken lint-dashboard lint-sdks .tools/golangci-lint .tools/protoc-gen-go
	@unformatted=$$(gofmt -l $(filter-out sdk/,$(wildcard */))); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go build ./...
	go vet ./...
	go vet -tags faults ./...
	go mod tidy -diff
	.tools/golangci-lint run
	cd bench && go vet ./... && go mod tidy -diff && ../.tools/golangci-lint run
	.tools/golangci-lint run --build-tags faults ./internal/node/faults
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; .tools/buf generate --output "$$fresh" && \
	mkdir -p "$$fresh/$(dir $(PROMISED))" && .tools/buf build --exclude-source-info --output "$$fresh/$(PROMISED)" && \
	.tools/buf build --output - | go run ./tools/openapi "$$fresh/api/openapi.json" && \
	for file in $$(cd "$$fresh" && find . -type f); do \
		cmp -s "$$file" "$$fresh/$$file" || { echo "$$file is out of date; run make generate"; exit 1; }; \
	done

lint-sdks:
	@$(EACH_SDK) lint

lint-dashboard: $(TOOLS)/dashboard/installed
	'$(TOOLS)/dashboard/node_modules/.bin/eslint' --config '$(TOOLS)/dashboard/eslint.config.js' --max-warnings 0 internal/observe/dashboard/static tools/dashboard
	'$(TOOLS)/dashboard/node_modules/.bin/tsc' --project tools/dashboard

generate: unbroken .tools/protoc-gen-go
	.tools/buf generate
	.tools/buf build --exclude-source-info --output $(PROMISED)
	.tools/buf build --output - | go run ./tools/openapi api/openapi.json

unbroken: .tools/buf
	.tools/buf breaking --against $(PROMISED)

clean:
	rm -rf bin dist .tools runs sdk/typescript/build sdk/typescript/node_modules sdk/python/.venv sdk/java/target sdk/java/*/target bench/java/target

# Each tool is pinned in a module of its own, which keeps it out of go.mod.
.tools/golangci-lint: tools/lint/go.mod
.tools/buf: tools/buf/go.mod
.tools/protoc-gen-go: tools/generate/go.mod
.tools/golangci-lint .tools/buf .tools/protoc-gen-go:
	cd $(dir $^) && GOBIN='$(TOOLS)' go install tool
	touch $@

# Not in tools/, where Go would take files in node_modules for this module's.
$(TOOLS)/dashboard/installed: $(addprefix tools/dashboard/,package.json package-lock.json eslint.config.js)
	mkdir -p '$(@D)'
	cp $^ '$(@D)'
	cd '$(@D)' && npm ci --ignore-scripts --no-audit --no-fund --prefer-offline
	touch '$@'
