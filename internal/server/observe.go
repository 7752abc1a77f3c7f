package server

import "net/http"

// observe adds the routes that show how the node is doing, and returns the handler of all routes.
func (f *front) observe(mux *http.ServeMux) http.Handler {
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		if !f.healthy() {
			http.Error(w, "this node does not reach a coordinator that has a majority", http.StatusServiceUnavailable)
		}
	})
	return mux
}
