package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/examples/shop"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
)

// showSaga runs the services of examples/shop.
func showSaga(ctx context.Context, s stage) (err error) {
	server, err := localdb.Start(ctx, api.Database_postgres)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	return s.perform(ctx, "decree-node", nil, s.start,
		(&round{stage: &s, server: server, first: 17}).run, (&round{stage: &s, server: server, first: 27, deadly: true}).run)
}

// round is two orders in a new shop. In a deadly one, each loses the coordinator's leader.
type round struct {
	*stage
	server *localdb.Server
	first  int
	deadly bool

	databases shopDatabases
	urls      map[string]string
	// strike, if it holds anything, runs once the stock service has reserved and before it answers.
	strike chan func()
}

func (r *round) run(ctx context.Context) error {
	r.databases, r.urls, r.strike = shopDatabases{}, map[string]string{}, make(chan func(), 1)
	definition := shop.Order
	for i, service := range shop.Services {
		db, err := r.server.Create(ctx, fmt.Sprint(service.Name, r.first))
		if err != nil {
			return err
		}
		defer db.Close()
		handler, err := service.Handler(ctx, db.DB)
		if err != nil {
			return err
		}
		listener := httptest.NewServer(r.watched(handler))
		defer listener.Close()
		r.databases[service.Name], r.urls[service.Name] = db, listener.URL
		definition = strings.ReplaceAll(definition, fmt.Sprintf("http://127.0.0.1:%d/", shop.FirstPort+i), listener.URL+"/")
	}
	twist := map[bool]string{true: ", and the coordinator's leader is killed in mid-saga"}[r.deadly]
	heading("A new shop: 2 books for 40" + twist)
	err := r.databases.count(ctx, 10, 100)
	if err == nil {
		err = r.order(ctx, fmt.Sprint("order-", r.first), definition, 0, "approved")
	}
	if err != nil {
		return err
	}
	heading("3 books for 500" + twist)
	return r.order(ctx, fmt.Sprint("order-", r.first+1),
		strings.NewReplacer("count: 2", "count: 3", "amount: 40", "amount: 500").Replace(definition), exitAborted, "rejected")
}

func (r *round) watched(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if handler.ServeHTTP(w, request); request.URL.Path == "/reserve" {
			select {
			case strike := <-r.strike:
				strike()
			default:
			}
		}
	})
}

func (r *round) order(ctx context.Context, name, definition string, status int, state string) error {
	dir := filepath.Dir(r.Nodes[0].Dir)
	file := filepath.Join(dir, name+".yaml")
	if err := os.WriteFile(file, []byte(definition), 0o600); err != nil {
		return err
	}
	struck := make(chan error, 1)
	if r.deadly {
		r.strike <- func() { struck <- errors.Join(r.shipEarly(ctx, name), r.killLeader(ctx)) }
	} else {
		struck <- nil
	}
	if _, err := r.show(ctx, []string{"saga", "start", "--name", name, "-f", file, "--wait", "--timeout", "20s"}, status); err != nil {
		return err
	}
	if len(r.strike) > 0 {
		return errors.New("the saga ended without a call to reserve")
	}
	_, err := r.show(ctx, []string{"saga", "show", name}, 0)
	return errors.Join(err, <-struck, r.databases.expect(ctx, name, state), r.Start(ctx))
}

// shipEarly shows the semantic lock.
func (r *round) shipEarly(ctx context.Context, name string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.urls["orders"]+"/ship/"+name, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if fmt.Printf("  (the books are reserved; shipping the pending order gets %s)\n", response.Status); response.StatusCode != http.StatusConflict {
		return errors.New("a pending order was not refused")
	}
	return nil
}

func (r *round) killLeader(ctx context.Context) error {
	c, err := client.New(client.Config{Endpoints: r.Endpoints()})
	if err != nil {
		return err
	}
	defer c.Close()
	leader, err := r.Leader(ctx, c, route.Coordinator)
	if err == nil {
		fmt.Printf("  (kill -9 %d: %s leads the coordinator, and has not heard the answer)\n", leader.PID(), leader.Name)
		localcluster.Kill(leader)
	}
	return err
}
