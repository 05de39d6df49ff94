#!/bin/sh
# Writes into .release/ what an archive holds beside the program: completion
# scripts, and the licences of the libraries that are compiled in.
set -eu
rm -rf .release
mkdir -p .release/completions
for shell in bash zsh fish powershell; do
	go run -trimpath ./cmd/ingot completion "$shell" >".release/completions/ingot.$(echo "$shell" | sed s/powershell/ps1/)"
done
{
	echo "go $(go env GOROOT)"
	for system in linux darwin windows; do
		GOOS=$system go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/ingot
	done
} | sort -u | while read -r module folder; do
	printf '\n==== %s\n\n' "$module"
	find "$folder/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) | sort | while read -r file; do cat "$file"; done
done >.release/THIRD_PARTY_LICENSES
