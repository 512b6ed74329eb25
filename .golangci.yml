version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, gosec, lll, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [(io.Closer).Close, (net.Conn).Close, (*os.File).Close, (*github.com/gorilla/websocket.Conn).Close, fmt.Fprint, fmt.Fprintln]
    gosec:
      excludes:
        - G104 # errcheck's job
        - G115 # the wire formats fix the widths of integers
        - G204 # running the user's command is the product
        - G304 # so is reading the files that the user names
        - G703
        - G404 # jitter and buckets need no secure randomness
    lll:
      line-length: 140
      tab-width: 4
    misspell:
      locale: ""
  exclusions:
    generated: strict
    rules:
      # Tests ignore the errors of clean-ups and of the faults that they cause, and use throwaway secrets.
      - { path: _test\.go, linters: [errcheck, gosec, bodyclose] }
      - { path: _test\.go, text: context-as-argument }
      # The functions in a table of cases share one signature.
      - { path: _test\.go, linters: [unparam], text: '\$\d+ - result' }
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/muster/muster]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
