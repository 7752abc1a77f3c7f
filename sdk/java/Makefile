OUT ?= target/dist
# The optimizing compiler would not pay for itself in so short a run.
QUICK := -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
MVN := MAVEN_OPTS="$(QUICK) $$MAVEN_OPTS" mvn --batch-mode --quiet
LIBRARIES := client spring-boot-starter
PROGRAMS := example tests ../../bench/java
SOURCES := pom.xml $(addsuffix /pom.xml,$(LIBRARIES) $(PROGRAMS)) $(shell find $(addsuffix /src/.,$(LIBRARIES) $(PROGRAMS)))

.PHONY: build lint test dist

build: target/.stamp

# From nothing, so that no deleted file's output gets into a jar.
target/.stamp: $(SOURCES)
	rm -rf $(addsuffix /target,$(LIBRARIES) $(PROGRAMS))
	$(MVN) package
	for each in $(PROGRAMS); do \
		(cd $$each/target && printf -- '-cp "%s/classes:%s"\n' "$$PWD" "$$(cat dependencies)" > java.args) || exit 1; \
	done
	mkdir -p target
	touch $@

# The build is part of it: the compiler runs with its warnings and doclint as errors.
lint: build
	$(MVN) --non-recursive checkstyle:check

# TESTS may pick some: TESTS='--select-class decree.tests.SpringTest'.
TESTS ?= --select-package decree.tests
# The SDK must stay right under the property, with which Java's HTTP client resends a POST unasked.
test: build
	go run -C ../.. ./test/rig/withshop java $(QUICK) -Djdk.httpclient.enableAllMethodRetry '@$(CURDIR)/tests/target/java.args' \
		org.junit.platform.console.ConsoleLauncher execute --disable-banner --disable-ansi-colors --fail-if-no-tests $(TESTS)

dist: build
	mkdir -p "$(OUT)"
	cp $(foreach each,$(LIBRARIES),$(each)/target/*.jar $(each)/target/*.pom) "$(OUT)"
