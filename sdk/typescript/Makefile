OUT ?= build
BIN := node_modules/.bin
SOURCES := $(shell find src/. conformance/. examples/. test/.)

.PHONY: build lint test dist

build: build/.stamp

node_modules/.stamp: package-lock.json
	npm ci --no-audit --no-fund --ignore-scripts
	touch $@

# From nothing, so that no deleted file's output gets into the package.
build/.stamp: node_modules/.stamp package.json tsconfig.json $(SOURCES)
	rm -rf build
	$(BIN)/tsc
	touch $@

lint: build
	$(BIN)/eslint --max-warnings 0 .

test: build
	node --test build/test/*.test.js

dist: build
	mkdir -p "$(OUT)"
	npm pack --silent --pack-destination "$(OUT)"
