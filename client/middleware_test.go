package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/decree/decree/client"
)

var carrying = &http.Client{Transport: client.Transport(nil)}

func post(ctx context.Context, via *http.Client, to string) (status int, body string, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := via.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// counter is a gRPC service that adds 1 to a key, up to 1.
type counter struct {
	grpc_health_v1.UnimplementedHealthServer
}

func (counter) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	client.UnitFrom(ctx).Apply(client.Add(request.GetService(), 1, client.Max(1)))
	return &grpc_health_v1.HealthCheckResponse{}, nil
}

// services starts an HTTP service. By its query it adds 1 to a key, has the gRPC service add to another, posts on, and answers with a status.
func services(t *testing.T) (address func(query ...string) string) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(shared.Client.UnaryServerInterceptor))
	grpc_health_v1.RegisterHealthServer(server, counter{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(client.UnaryClientInterceptor))
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })

	web := httptest.NewServer(shared.Client.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		if key := r.FormValue("add"); key != "" {
			client.UnitFrom(r.Context()).Apply(client.Add(key, 1, client.Max(1)))
		}
		if key := r.FormValue("grpc"); key != "" {
			_, err = grpc_health_v1.NewHealthClient(conn).Check(r.Context(), &grpc_health_v1.HealthCheckRequest{Service: key})
		}
		if next := r.FormValue("next"); next != "" && err == nil {
			_, _, err = post(r.Context(), carrying, next)
		}
		if status, _ := strconv.Atoi(r.FormValue("status")); err != nil || status != 0 {
			w.WriteHeader(max(status, http.StatusBadRequest))
		}
		_, _ = fmt.Fprint(w, "handled")
	})))
	t.Cleanup(web.Close)
	return func(query ...string) string {
		values := url.Values{}
		for i := 0; i < len(query); i += 2 {
			values.Set(query[i], query[i+1])
		}
		return web.URL + "?" + values.Encode()
	}
}

func TestAChainOfServicesCommitsAsOne(t *testing.T) {
	service := services(t)
	stranger := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer stranger.Close()
	shared.Do(t, client.Put("full", "1"))
	for _, owned := range []bool{true, false} {
		for name, c := range map[string]struct {
			last   []string // the query of the last service
			own    []string // and of the first
			status int
		}{
			"all is well":              {nil, nil, http.StatusOK},
			"the last has nothing":     {[]string{"add", ""}, nil, http.StatusOK},
			"and does not find it":     {[]string{"add", "", "status", "404"}, nil, http.StatusConflict},
			"the last fails":           {[]string{"status", "500"}, nil, http.StatusConflict},
			"its unit fails":           {[]string{"add", "full"}, nil, http.StatusConflict},
			"the gRPC service's fails": {nil, []string{"grpc", "full"}, http.StatusBadRequest},
			"the first fails":          {nil, []string{"status", "418"}, http.StatusTeapot},
			"one gives no receipt":     {nil, []string{"next", stranger.URL}, http.StatusBadRequest},
		} {
			key := fmt.Sprint(t.Name(), owned, name)
			last := service(append([]string{"add", key + "/last"}, c.last...)...)
			first := service(append([]string{"add", key + "/first", "grpc", key + "/grpc", "next", last}, c.own...)...)
			ctx, via, commit := t.Context(), http.DefaultClient, func() error { return nil }
			if owned {
				transaction, err := shared.Client.Begin(ctx, client.BeginOptions{})
				must(t, err)
				_, err = transaction.Prepare(ctx, client.Get(key))
				must(t, err)
				ctx, via, commit = transaction.Context(ctx), carrying, func() error { _, err := transaction.Commit(ctx); return err }
			}
			status, body, err := post(ctx, via, first)
			must(t, err)
			if status != c.status || (body == "handled") == (status == http.StatusConflict) {
				t.Errorf("%s: got %d %q, want %d", key, status, body, c.status)
			}
			if err := commit(); owned && errors.Is(err, client.ErrAborted) == (c.status == http.StatusOK) {
				t.Errorf("%s: the commit gives %v", key, err)
			}
			want := map[bool]string{true: "1"}[c.status == http.StatusOK]
			shared.Expect(t, key+"/first", want, key+"/grpc", want, key+"/last", map[bool]string{true: want}[c.last == nil])
		}
	}
	shared.Settle(t)
}

func TestAServiceThatOnlyCallsOthersPassesTheirReceiptsOn(t *testing.T) {
	service := services(t)
	for _, query := range [][]string{nil, {"grpc", t.Name()}} {
		if status, _, err := post(t.Context(), http.DefaultClient, service("next", service(query...))); err != nil || status != http.StatusOK {
			t.Errorf("%q: got %d, %v", query, status, err)
		}
	}
	shared.Expect(t, t.Name(), "1")
	shared.Settle(t)
}

func TestACommitNeedsEveryCallsPart(t *testing.T) {
	service, routes := services(t), http.NewServeMux()
	routes.HandleFunc("/silent", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("/crash", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	routes.Handle("/moved", http.RedirectHandler(service("add", t.Name()+"/moved"), http.StatusTemporaryRedirect))
	stranger := httptest.NewServer(routes)
	defer stranger.Close()
	for path, want := range map[string]string{"/silent": "", "/crash": "", "/missing": "", "/moved": "1", "/silent?send": ""} {
		transaction, err := shared.Client.Begin(t.Context(), client.BeginOptions{})
		must(t, err)
		ctx, key := transaction.Context(t.Context()), t.Name()+"/beside"+path
		_, _, err = post(ctx, carrying, service("add", key))
		must(t, err)
		if request, _ := http.NewRequestWithContext(ctx, http.MethodPost, stranger.URL+path, nil); request.URL.RawQuery == "" {
			_, _, _ = post(ctx, carrying, stranger.URL+path)
		} else if response, err := transaction.Send(http.DefaultClient, request); err == nil {
			t.Error("Send takes an answer with no receipt", response.Body.Close())
		}
		if _, err := transaction.Commit(ctx); errors.Is(err, client.ErrAborted) != (want == "") {
			t.Errorf("%s: the commit gives %v", path, err)
		}
		shared.Expect(t, key, want)
	}
	shared.Settle(t)
}

func TestNoServiceCommitsAloneForWantOfATransaction(t *testing.T) {
	service := services(t)("add", t.Name())
	if _, _, err := post(t.Context(), carrying, service); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("a context with none gives %v", err)
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, service, nil)
	must(t, err)
	request.Header.Set(client.TransactionHeader, "")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	if must(t, response.Body.Close()); response.StatusCode != http.StatusBadRequest {
		t.Errorf("an empty header gives %s", response.Status)
	}
	shared.Expect(t, t.Name(), "")
}
