// This is no Go code. A module of its own keeps Go's tools out of node_modules and .venv, and these SDKs out of the Go module's download.
module github.com/decree/decree/sdk

go 1.26.0
