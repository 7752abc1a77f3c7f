// Package dashboard serves the operator's page, and the routes that it reads.
//
// The files hold no data, so they need no token. The page puts what it fetches
// into text nodes only, and its policy has the browser refuse any other way.
package dashboard

import (
	"context"
	"embed"
	"io/fs"
	"net/http"

	"github.com/decree/decree/internal/observe/monitor"
	"github.com/decree/decree/internal/transport/security"
)

//go:embed static
var static embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Mount adds the page at /, its files under /dashboard/, and its data under /v1/dashboard/.
// The page acts through the API, which checks the role; it is told the role only to say so beforehand.
func Mount(mux *http.ServeMux, m *monitor.Monitor, roleOf func(context.Context) security.Role) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "index.html") })
	mux.HandleFunc("GET /dashboard/{file}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, r.PathValue("file")) })
	mux.Handle("GET /dashboard/{$}", http.RedirectHandler("/", http.StatusFound))
	mux.Handle("GET /v1/dashboard/overview", route(m, func(r *http.Request, m *monitor.Monitor) (*overview, error) {
		return overviewOf(r.Context(), m, roleOf(r.Context()))
	}))
	mux.Handle("GET /v1/dashboard/sagas", route(m, sagasOf))
	mux.Handle("GET /v1/dashboard/runs", route(m, runsOf))
	mux.Handle("GET /v1/dashboard/lookup", route(m, lookupOf))
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-cache") // or an upgrade would mix old scripts with new
	if name = "static/" + name; !fs.ValidPath(name) {
		http.NotFound(w, r)
		return
	}
	http.ServeFileFS(w, r, static, name)
}
