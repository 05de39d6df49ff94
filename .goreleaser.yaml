version: 2
project_name: ingot

before:
  hooks:
    - sh tools/release-files.sh

builds:
  - main: ./cmd/ingot
    env: [CGO_ENABLED=0]
    targets: [linux_amd64_v1, linux_arm64, darwin_amd64_v1, darwin_arm64, windows_amd64_v1, windows_arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/ingot-build/ingot/recipes.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    wrap_in_directory: true
    files:
      - LICENSE
      - README*
      - CHANGELOG*
      - docs/*
      - {src: .release/THIRD_PARTY_LICENSES, strip_parent: true}
      - {src: .release/completions/*, dst: completions, strip_parent: true}

checksum:
  name_template: SHA256SUMS

changelog:
  disable: true

release:
  github: {owner: ingot-build, name: ingot}
  draft: true
