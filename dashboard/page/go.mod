// Keeps node_modules out of the Go module and its ./... patterns.
module github.com/muster/muster/dashboard/page

go 1.26.0
