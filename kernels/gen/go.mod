module github.com/ingot-build/ingot/kernels/gen

go 1.26.0

require (
	github.com/mmcloughlin/avo v0.6.0 // indirect
	golang.org/x/mod v0.14.0 // indirect
	golang.org/x/tools v0.16.1 // indirect
)
