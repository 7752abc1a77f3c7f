package containers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/decree/decree/test/rig/clustertest"
)

type service struct {
	Entrypoint, Command, Volumes []string
	Environment                  map[string]string
}

func TestTheComposeFile(t *testing.T) {
	s, i := newSite(t), readImage(t)
	var file struct{ Services map[string]service }
	clustertest.Must(t, yaml.Unmarshal([]byte(read(t, "deploy/compose.yaml")), &file))
	volumes := t.TempDir()
	create := func(name string) *container {
		service, env, mounts := file.Services[name], slices.Clone(i.env), map[string]string{}
		for variable, value := range service.Environment {
			env = append(env, variable+"="+value)
		}
		for _, volume := range service.Volumes {
			parts := strings.Split(volume, ":")
			mounts[parts[1]] = filepath.Join(volumes, parts[0])
			clustertest.Must(t, os.MkdirAll(mounts[parts[1]], 0o700))
		}
		return s.container(name, name, slices.Concat(i.entrypoint[1:], service.Command), env, mounts)
	}
	certs := create("certs")
	makeCerts := func() {
		var words []string
		for _, word := range file.Services["certs"].Entrypoint {
			words = append(words, certs.place(word))
		}
		if output, err := s.run("", i.env, words...); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	healthy := func(c *container) error {
		_, err := s.run("", c.Env, i.healthCheck...)
		return err
	}

	makeCerts()
	all := []*container{create("n1"), create("n2"), create("n3")}
	s.trust(all[0].mounts["/etc/decree"])
	if _, err := os.Stat(all[0].place("/etc/decree/ca.key")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a node can see the authority's key: %v", err)
	}
	s.start(all[0])
	s.awaitLog(all[0], "waiting to bootstrap")
	if output, err := s.run("", all[0].Env, i.healthCheck...); err == nil || !strings.Contains(output, "not ready: the node is starting") {
		t.Errorf("the health check of a node that waits gave %v: %s", err, output)
	}
	s.publish(all...)
	s.start(all[1])
	s.start(all[2])
	s.commit(all[0], "before")

	// Down and up again, which hands the addresses out in another order.
	for _, c := range all {
		c.Kill()
	}
	all[0].ip, all[1].ip, all[2].ip = all[1].ip, all[2].ip, all[0].ip
	makeCerts()
	s.startAll(all)
	for _, c := range all {
		clustertest.Eventually(t, func() error { return healthy(c) })
	}
	s.expectCount(all[1], 1)
	if _, err := s.fetch(all[0], "https://127.0.0.1:7401/v1/status", "", ""); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("a call with no token gave %v", err)
	}
}
