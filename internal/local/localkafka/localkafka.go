// Package localkafka runs throw-away Apache Kafka brokers on loopback, in KRaft mode, for the tests.
package localkafka

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/internal/local/localcluster"
)

// User is who may log in at a broker's Guarded address.
const User = "decree"

// Broker is one JVM.
type Broker struct {
	localcluster.Process
	// ID is its node.id.
	ID int32
	// Open is the HOST:PORT that wants no login, and Guarded the one that wants SASL.
	Open, Guarded string
}

// Cluster is some brokers, of which the first is also the only controller.
type Cluster struct {
	Brokers []*Broker
	// Password is User's under SASL/PLAIN. For SCRAM, see SetPassword.
	Password string

	admin *kgo.Client
	ports localcluster.Ports
	dir   string
}

// Start starts so many brokers, and waits until all serve.
func Start(ctx context.Context, size int) (_ *Cluster, err error) {
	classPath, err := ClassPath()
	if err != nil {
		return nil, err
	}
	c := &Cluster{Password: rand.Text()}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if c.dir, err = os.MkdirTemp("", "decree-kafka-"); err != nil {
		return nil, err
	}
	controller, err := c.ports.FreeAddress()
	if err != nil {
		return nil, err
	}
	for id := range int32(size) {
		b := &Broker{ID: id}
		c.Brokers = append(c.Brokers, b)
		if b.Open, err = c.ports.FreeAddress(); err != nil {
			return nil, err
		}
		if b.Guarded, err = c.ports.FreeAddress(); err != nil {
			return nil, err
		}
	}
	if c.admin, err = kgo.NewClient(kgo.SeedBrokers(c.Brokers[0].Open), kgo.MetadataMinAge(100*time.Millisecond)); err != nil {
		return nil, err
	}
	java := append(slices.Clone(quickStart), "-Xmx256m", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Djava.io.tmpdir="+c.dir, "-cp", classPath)
	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	var formats errgroup.Group
	for _, b := range c.Brokers {
		formats.Go(func() error { return c.format(ctx, b, java, controller, clusterID) })
	}
	if err := formats.Wait(); err != nil {
		return nil, err
	}
	return c, c.Restart(ctx)
}

// format writes a broker's settings and its empty storage. Limits on size keep Kafka's defaults.
func (c *Cluster) format(ctx context.Context, b *Broker, java []string, controller, clusterID string) error {
	b.Name = fmt.Sprint("kafka-", b.ID)
	base := filepath.Join(c.dir, b.Name)
	b.Binary, b.LogPath, b.Args = "java", base+".log", append(slices.Clone(java), "kafka.Kafka", base+".properties")
	roles, listeners, own := "broker", "OPEN://"+b.Open+",GUARDED://"+b.Guarded, ""
	if b.ID == 0 {
		roles, own = "broker,controller", ",CONTROLLER://"+controller
	}
	const scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	settings := []string{
		fmt.Sprint("node.id=", b.ID), "process.roles=" + roles, "log.dirs=" + base,
		"controller.quorum.voters=0@" + controller, "controller.listener.names=CONTROLLER",
		"listeners=" + listeners + own, "advertised.listeners=" + listeners, "inter.broker.listener.name=OPEN",
		"listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,GUARDED:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		fmt.Sprintf("listener.name.guarded.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=%q;", User, c.Password),
		"listener.name.guarded.scram-sha-256.sasl.jaas.config=" + scram, "listener.name.guarded.scram-sha-512.sasl.jaas.config=" + scram,
		"auto.create.topics.enable=false",
		// A dead broker's partitions move after 3 s, not 9.
		"broker.heartbeat.interval.ms=300", "broker.session.timeout.ms=3000",
		// The default takes 128 MiB of the heap.
		"log.cleaner.dedupe.buffer.size=2097152",
	}
	if err := os.WriteFile(base+".properties", []byte(strings.Join(settings, "\n")), 0o600); err != nil {
		return err
	}
	tool := exec.CommandContext(ctx, "java", append(slices.Clone(java), "kafka.tools.StorageTool", "format", "--cluster-id="+clusterID, "--config", base+".properties")...)
	if output, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("formatting %s: %w: %s", b.Name, err, output)
	}
	return nil
}

// Restart starts the brokers that are not running, and waits until each serves and knows the others.
func (c *Cluster) Restart(ctx context.Context) error {
	for _, b := range c.Brokers {
		if err := b.Revive(); err != nil {
			return err
		}
	}
	return c.untilEach(ctx, func(ctx context.Context, broker kmsg.Requestor) error {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, broker)
		if err == nil && len(metadata.Brokers) < len(c.Brokers) {
			err = fmt.Errorf("it knows %d brokers", len(metadata.Brokers))
		}
		return err
	})
}

// untilEach waits until a check passes on every broker, since each learns of a change in its own time.
func (c *Cluster) untilEach(ctx context.Context, check func(context.Context, kmsg.Requestor) error) error {
	for _, b := range c.Brokers {
		err := localcluster.Until(ctx, func() error {
			if !b.Running() {
				return localcluster.Permanent{Err: fmt.Errorf("%s has exited: %s", b.Name, b.Log())}
			}
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			return check(ctx, c.admin.Broker(int(b.ID)))
		})
		if err != nil {
			return fmt.Errorf("%s: %w", b.Name, err)
		}
	}
	return nil
}

// Close ends the brokers, and removes their data.
func (c *Cluster) Close() error {
	if c.admin != nil {
		c.admin.Close()
	}
	for _, b := range c.Brokers {
		b.Kill()
	}
	return errors.Join(c.ports.Close(), os.RemoveAll(c.dir))
}
