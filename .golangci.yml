version: "2"
run:
  build-tags: [peers]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocognit, intrange, misspell, nilerr, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    gocognit:
      min-complexity: 30
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
