package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/decree/decree/client"
)

// openSagas runs two-step sagas on a service that does nothing but count, in this process.
func (l *lab) openSagas(ctx context.Context) (*subject, error) {
	d, err := l.startDecree(ctx, shape{})
	if err != nil {
		return nil, err
	}
	var started, calls atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			calls.Add(1)
		}
	}))
	definition := client.SagaText(fmt.Sprintf(`{"steps": [{"name": "out", "action": "%[1]s/out", "compensate": "%[1]s/back"},
		{"name": "in", "action": "%[1]s/in", "compensate": "%[1]s/back"}]}`, service.URL))
	s := d.subject(func(ctx context.Context, _ *rand.Rand) error {
		_, err := d.client.RunSaga(ctx, fmt.Sprint("saga-", started.Add(1)), definition)
		return err
	})
	profiled := l.profile(ctx, d)
	s.close = func() error { defer service.Close(); return errors.Join(profiled(), d.Close()) }
	s.audit = func(context.Context) error {
		if calls.Load() < 2*started.Load() {
			return errors.New("the service has seen fewer steps than have completed")
		}
		return nil
	}
	return s, nil
}
