version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - thelper
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # Standard error is where a failure would be reported.
        - fmt.Fprintf
        - fmt.Fprintln
    gocognit:
      min-complexity: 30
  exclusions:
    generated: strict
    rules:
      # A deferred Close is of something that was only read, or whose work is done.
      - linters: [errcheck]
        source: "defer .*\\.Close\\(\\)$"
      # That function is the body of a subtest, whose lines a failure should name.
      - linters: [thelper]
        source: "dbtest\\.Each\\("
      # So are the conformance suite's cases.
      - linters: [thelper]
        path: test/e2e/conformance/
        source: "^func \\(s suite\\)"
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
