package containers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/test/rig/clustertest"
)

// site stands in for an engine: it gives each container an address on loopback, a name, and directories as its volumes.
type site struct {
	*testing.T
	dns    *dns
	binary string
	// These are how clients call the nodes.
	scheme, token string
	tls           *tls.Config
}

type container struct {
	*localcluster.Process
	host   string // its name in DNS
	ip     netip.Addr
	env    []string
	mounts map[string]string // the directory for each path
}

func newSite(t *testing.T) *site {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8 on loopback")
	}
	t.Parallel() // the nodes mostly wait
	binary, err := clustertest.PlainNodeBinary()
	clustertest.Must(t, err)
	return &site{T: t, dns: startDNS(t), binary: binary, scheme: "http"}
}

func freshIP() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(254)), byte(rand.IntN(256)), byte(1 + rand.IntN(254))})
}

func (s *site) container(name, host string, args, env []string, mounts map[string]string) *container {
	c := &container{&localcluster.Process{Name: name, Binary: s.binary, Args: args, LogPath: filepath.Join(s.TempDir(), "log")}, host, freshIP(), env, mounts}
	s.Cleanup(func() {
		c.Kill()
		if log, _ := os.ReadFile(c.LogPath); s.Failed() {
			s.Logf("%s's log:\n%s", name, log)
		}
	})
	return c
}

// place turns the paths in a text into those of this machine.
func (c *container) place(text string) string {
	var pairs []string
	for path, dir := range c.mounts {
		pairs = append(pairs, path+"/", dir+"/", path+" ", dir+" ", path+"\n", dir+"\n")
	}
	return strings.TrimSuffix(strings.NewReplacer(pairs...).Replace(text+"\n"), "\n")
}

// start changes nothing in the environment but the paths, and "all addresses".
func (s *site) start(c *container) {
	s.Helper()
	c.Env = []string{"DECREE_FAULTS_DNS=" + s.dns.conn.LocalAddr().String()}
	for _, entry := range c.env {
		c.Env = append(c.Env, c.place(strings.Replace(entry, "=:", "="+c.ip.String()+":", 1)))
	}
	clustertest.Must(s.T, c.Start())
}

func (s *site) publish(all ...*container) {
	for _, c := range all {
		s.dns.records.Store(c.host, c.ip)
	}
}

func (s *site) stop(c *container) {
	s.Helper()
	c.Signal(syscall.SIGTERM)
	s.awaitExit(c)
	clustertest.Must(s.T, c.Failure())
}

func (s *site) awaitExit(c *container) {
	s.Helper()
	select {
	case <-c.Exited():
	case <-clustertest.Context(s.T).Done():
		s.Fatalf("%s is still running", c.Name)
	}
}

func (s *site) awaitLog(c *container, text string) {
	s.Helper()
	clustertest.Eventually(s.T, func() error {
		if !strings.Contains(c.Log(), text) {
			return fmt.Errorf("%s has not logged %q", c.Name, text)
		}
		return nil
	})
}

// trust has clients use TLS and the admin's token, from a volume.
func (s *site) trust(dir string) {
	s.Helper()
	authority, err := security.LoadAuthority(filepath.Join(dir, "ca.pem"))
	tokens, tokensErr := os.ReadFile(filepath.Join(dir, "tokens"))
	clustertest.Must(s.T, errors.Join(err, tokensErr))
	_, rest, _ := strings.Cut(string(tokens), "admin ")
	s.scheme, s.token, s.tls = "https", strings.Fields(rest)[0], &tls.Config{RootCAs: authority}
}

// fetch sends a request to a container, whatever host the URL has. Any status but 200 is an error.
func (s *site) fetch(c *container, url, token, body string) (string, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(clustertest.Context(s.T), method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	transport := &http.Transport{TLSClientConfig: s.tls, DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(c.ip.String(), request.URL.Port()))
	}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", c.Name, response.Status, text)
	}
	return string(text), err
}

func (s *site) call(c *container, path, body string) (string, error) {
	host := c.host
	if s.tls == nil {
		host = c.ip.String() // without tokens, a node on loopback answers to no name
	}
	return s.fetch(c, s.scheme+"://"+host+":7401"+path, s.token, body)
}

// commit waits until a node has added 1 to a key, once.
func (s *site) commit(c *container, name string) {
	s.Helper()
	s.expect(c, `{"name": "`+name+`", "operations": [{"add": {"key": "count", "delta": 1}}]}`, `"committed"`)
}

func (s *site) expectCount(c *container, count int) {
	s.Helper()
	s.expect(c, `{"operations": [{"get": {"key": "count"}}]}`, fmt.Sprintf(`"value":"%d"`, count))
}

func (s *site) expect(c *container, request, want string) {
	s.Helper()
	clustertest.Eventually(s.T, func() error {
		answer, err := s.call(c, "/v1/txn", request)
		if !strings.Contains(answer, want) {
			return errors.Join(err, fmt.Errorf("%s answers %s, want %s", c.Name, answer, want))
		}
		return nil
	})
}

// awaitSteady waits until each node reaches all the others, and none lags.
func (s *site) awaitSteady(all ...*container) {
	s.Helper()
	for _, c := range all {
		clustertest.Eventually(s.T, func() error {
			if !c.Running() {
				return localcluster.Permanent{Err: fmt.Errorf("%s has exited: %s", c.Name, c.LastWords())}
			}
			var members api.Members
			text, err := s.call(c, "/v1/member/list", "")
			if err == nil {
				err = protojson.Unmarshal([]byte(text), &members)
			}
			for _, member := range members.GetMembers() {
				if member.GetLag() > 0 {
					err = fmt.Errorf("%s lags", member.GetName())
				}
			}
			return errors.Join(err, localcluster.Steady(&members))
		})
	}
}
