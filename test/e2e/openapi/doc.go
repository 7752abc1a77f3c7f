// Package openapi holds a running node to api/openapi.json.
package openapi
