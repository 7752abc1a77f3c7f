package dburl

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryHostOfAListIsFound(t *testing.T) {
	for address, want := range map[string][]string{
		"postgres://u:a,b@h1:1,h2,[::1]:3/db": {"h1:1", "h2:5432", "[::1]:3"},
		"postgres:///db?host=h1,h2&port=1,2":  {"h1:1", "h2:2"},
		"mysql://u:a,b@[::1]:1,h2:2,h3/db":    {"[::1]:1", "h2:2", "h3:3306"},
		"mysql://u@/db?socket=/run/m.sock":    {"/run/m.sock"},
	} {
		db, err := Open(address)
		if err != nil {
			t.Fatalf("%s: %v", address, err)
		}
		var got []string
		for _, h := range db.hosts.hosts {
			got = append(got, h.address)
		}
		if err := db.Close(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", address, got, err)
		}
	}
}

const (
	silent   = time.Hour
	refusing = -1
)

type numberedConn struct {
	driver.Conn
	host int
	open *atomic.Int32
}

func (c numberedConn) Close() error { c.open.Add(-1); return nil }

// answeringAfter makes hosts that take these times to connect.
func answeringAfter(delays []time.Duration, open *atomic.Int32) *hostList {
	l := &hostList{password: &passwordFile{}}
	for i, delay := range delays {
		l.hosts = append(l.hosts, host{fmt.Sprint(i), func(ctx context.Context, _ string) (driver.Conn, error) {
			if delay == refusing {
				return nil, errors.New("refused")
			}
			select {
			case <-ctx.Done():
				return nil, ctx.Err()
			case <-time.After(delay):
				open.Add(1)
				return numberedConn{host: i, open: open}, nil
			}
		}})
	}
	return l
}

func TestTheOrderOfTries(t *testing.T) {
	type dial struct {
		nextHost, host int // calls of NextHost before it, and who answers: -1 for none
		takes          time.Duration
	}
	const ms, limit = time.Millisecond, 1500 * time.Millisecond
	for name, c := range map[string]struct {
		hosts []time.Duration
		dials []dial
	}{
		"silent hosts delay one dial":     {[]time.Duration{silent, silent, 0}, []dial{{0, 2, 2 * headStart}, {0, 2, 0}}},
		"a refusal delays none":           {[]time.Duration{refusing, 0}, []dial{{0, 1, 0}}},
		"a slow host is waited for":       {[]time.Duration{1400 * ms, refusing, silent}, []dial{{0, 0, 1400 * ms}}},
		"none answers":                    {[]time.Duration{silent, refusing}, []dial{{0, -1, limit}}},
		"two calls move on by one":        {[]time.Duration{0, 0}, []dial{{0, 0, 0}, {2, 1, 0}, {0, 1, 0}, {1, 0, 0}}},
		"a deposed host does not outrun":  {[]time.Duration{0, 700 * ms, refusing}, []dial{{0, 0, 0}, {1, 1, 700 * ms}, {0, 1, 700 * ms}}},
		"but it is the last resort":       {[]time.Duration{0, silent}, []dial{{1, 0, lastResort}, {0, 0, 0}}},
		"at once, when the others refuse": {[]time.Duration{0, refusing}, []dial{{1, 0, 0}}},
		"a single host stays":             {[]time.Duration{0}, []dial{{1, 0, 0}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var open atomic.Int32
			db := Database{hosts: answeringAfter(c.hosts, &open)}
			for i, want := range c.dials {
				for range want.nextHost {
					db.NextHost()
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				began, got := time.Now(), dial{want.nextHost, -1, 0}
				if conn, err := db.hosts.Connect(ctx); err == nil {
					got.host = conn.(numberedConn).host
					open.Add(-1)
				}
				cancel()
				if got.takes = time.Since(began); got != want {
					t.Errorf("%s: dial %d: got %v, want %v", name, i, got, want)
				}
			}
			if synctest.Wait(); open.Load() != 0 {
				t.Errorf("%s: %d connections are left open", name, open.Load())
			}
		})
	}
}
