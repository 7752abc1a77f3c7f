package containers

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/decree/decree/test/rig/clustertest"
)

// manifest has the fields of a Service and of a StatefulSet that decide how nodes start.
type manifest struct {
	Metadata struct{ Name string }
	Spec     struct {
		PublishNotReady bool   `yaml:"publishNotReadyAddresses"`
		ServiceName     string `yaml:"serviceName"`
		Policy          string `yaml:"podManagementPolicy"`
		Replicas        int
		Template        struct {
			Spec struct{ Containers []podContainer }
		}
	}
}

type podContainer struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        struct {
			Field map[string]string `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name string
		Port int `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type probe struct {
	Get struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

func readStatefulSet(t *testing.T) (set manifest) {
	t.Helper()
	var early []string // the services that name a pod before it is ready
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, "deploy/kubernetes.yaml"))); ; {
		var m manifest
		err := decoder.Decode(&m)
		if errors.Is(err, io.EOF) {
			break
		}
		if clustertest.Must(t, err); m.Spec.Replicas > 0 {
			set = m
		} else if m.Spec.PublishNotReady {
			early = append(early, m.Metadata.Name)
		}
	}
	if set.Spec.Policy != "Parallel" || !slices.Contains(early, set.Spec.ServiceName) {
		t.Fatal("the pods would wait for each other to be ready")
	}
	return set
}

// makeSecret runs the commands of the docs, with a kubectl that only fills a directory.
func (s *site) makeSecret() string {
	s.Helper()
	const kubectl = `kubectl() { for word; do case $word in --from-file=*) cp "${word#*=}" "$SECRET";; esac; done; }` + "\n"
	commands, secret := regexp.MustCompile("decree-node certs [^`]+").FindString(read(s.T, "docs/containers.md")), s.TempDir()
	if output, err := s.run(s.TempDir(), []string{"SECRET=" + secret}, "bash", "-ec", kubectl+commands); err != nil {
		s.Fatalf("%v: %s", err, output)
	}
	return secret
}

func (s *site) pods(set manifest, secret string) (all []*container) {
	i, spec := readImage(s.T), set.Spec.Template.Spec.Containers[0]
	for ordinal := range set.Spec.Replicas {
		name, env, mounts := fmt.Sprintf("%s-%d", set.Metadata.Name, ordinal), slices.Clone(i.env), map[string]string{}
		var earlier []string
		for _, variable := range spec.Env {
			value := strings.NewReplacer(earlier...).Replace(variable.Value)
			if variable.From.Field["fieldPath"] == "metadata.name" {
				value = name
			}
			env, earlier = append(env, variable.Name+"="+value), append(earlier, "$("+variable.Name+")", value)
		}
		for _, mount := range spec.Mounts {
			if mounts[mount.Path] = s.TempDir(); mount.Name == "certs" {
				mounts[mount.Path] = secret
			}
		}
		all = append(all, s.container(name, name+"."+set.Spec.ServiceName, slices.Concat(i.entrypoint[1:], spec.Args), env, mounts))
	}
	return all
}

// probe sends no token. It calls the pod by the name of the clients' Service, which its certificate must have.
func (s *site) probe(c *container, spec podContainer, p probe) error {
	for _, port := range spec.Ports {
		if port.Name == p.Get.Port {
			_, err := s.fetch(c, fmt.Sprintf("%s://decree:%d%s", strings.ToLower(p.Get.Scheme), port.Port, p.Get.Path), "", "")
			return err
		}
	}
	return fmt.Errorf("no port is named %q", p.Get.Port)
}

func TestTheStatefulSet(t *testing.T) {
	s, set := newSite(t), readStatefulSet(t)
	secret, spec := s.makeSecret(), set.Spec.Template.Spec.Containers[0]
	s.trust(secret)
	all := s.pods(set, secret)
	await := func(c *container, p probe) { clustertest.Eventually(t, func() error { return s.probe(c, spec, p) }) }

	for _, c := range all {
		s.start(c)
	}
	for _, c := range all {
		if await(c, spec.Liveness); s.probe(c, spec, spec.Readiness) == nil {
			t.Errorf("%s is ready before any name resolves", c.Name)
		}
	}
	s.publish(all...)
	for _, c := range all {
		await(c, spec.Readiness)
	}

	// A rolling restart, in which each pod is up before DNS has its new address.
	for _, c := range slices.Backward(all) {
		s.awaitSteady(all...)
		s.stop(c)
		c.ip = freshIP()
		s.start(c)
		await(c, spec.Liveness)
		s.publish(c)
		await(c, spec.Readiness)
		s.commit(c, c.Name)
	}

	lost := all[1]
	lost.Kill()
	lost.ip, lost.mounts["/var/lib/decree"] = freshIP(), t.TempDir()
	s.publish(lost)
	s.start(lost)
	if s.awaitExit(lost); lost.Failure() == nil || !strings.Contains(lost.LastWords(), "decree member replace decree-1") {
		t.Fatalf("a pod with an empty volume ended with %v: %s", lost.Failure(), lost.LastWords())
	}
	clustertest.Eventually(t, func() error {
		_, err := s.call(all[0], "/v1/member/replace", `{"name": "decree-1"}`)
		return err
	})
	s.start(lost)
	await(lost, spec.Readiness)
	s.awaitSteady(all...)
	s.expectCount(lost, len(all))
}
