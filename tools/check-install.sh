#!/bin/sh
# Installs the committed tree in two ways, from a release archive and from a git
# URL, and has each copy build the demo outside the checkout. Needs goreleaser.
set -eu
export CGO_ENABLED=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "file://$(git rev-parse --show-toplevel)" "$work/clone"

cd "$work/clone"
GOBIN="$work/from-git" go install -trimpath ./cmd/ingot
sed "s/targets: .*/targets: [$(go env GOOS)_$(go env GOARCH)]/" .goreleaser.yaml >"$work/this-platform.yaml"
goreleaser release --snapshot --config "$work/this-platform.yaml"
"$work/from-git/ingot" verify dist
mkdir "$work/from-archive"
tar -xzf dist/ingot_*.tar.gz -C "$work/from-archive" --strip-components 1

cd "$work"
rm -rf clone
grep -c '^====' from-archive/THIRD_PARTY_LICENSES
bash -n from-archive/completions/ingot.bash
for copy in from-git from-archive; do
	"$copy/ingot" --version
	HF_HUB_OFFLINE=1 "$copy/ingot" build demo -o "out-$copy" --no-cache
	"$copy/ingot" verify "out-$copy"
done
from-archive/ingot reproduce out-from-git
