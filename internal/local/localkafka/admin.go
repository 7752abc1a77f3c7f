package localkafka

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/decree/decree/internal/local/localcluster"
)

// CreateTopic makes a topic, and waits until all of its replicas are in sync.
func (c *Cluster) CreateTopic(ctx context.Context, name string, partitions int32, replicas int) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: int16(replicas)}}
	response, err := request.RequestWith(ctx, c.admin)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.Topics[0].ErrorCode); err != nil {
		return err
	}
	return c.untilEach(ctx, func(ctx context.Context, broker kmsg.Requestor) error {
		partitions, err := partitionsOf(ctx, broker, name)
		for _, partition := range partitions {
			if len(partition.ISR) < replicas {
				return fmt.Errorf("partition %d has the in-sync replicas %v", partition.Partition, partition.ISR)
			}
		}
		return err
	})
}

// Leaders returns the ID of the leader of each of a topic's partitions.
func (c *Cluster) Leaders(ctx context.Context, topic string) (leaders []int32, _ error) {
	partitions, err := partitionsOf(ctx, c.admin, topic)
	for _, partition := range partitions {
		leaders = append(leaders, partition.Leader)
	}
	return leaders, err
}

func partitionsOf(ctx context.Context, broker kmsg.Requestor, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	return response.Topics[0].Partitions, kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// Configure changes a topic's setting, and waits until every broker has it.
func (c *Cluster) Configure(ctx context.Context, topic, name, value string) error {
	alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
	alter.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}}}}
	altered, err := alter.RequestWith(ctx, c.admin)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(altered.Resources[0].ErrorCode); err != nil {
		return err
	}
	return c.untilEach(ctx, func(ctx context.Context, broker kmsg.Requestor) error {
		describe := kmsg.NewPtrDescribeConfigsRequest()
		describe.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name}}}
		described, err := describe.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		if configs := described.Resources[0].Configs; len(configs) == 0 || *configs[0].Value != value {
			return fmt.Errorf("%s is not yet %s", name, value)
		}
		return nil
	})
}

// SetPassword changes User's password under both kinds of SCRAM, and waits until every running broker takes it.
func (c *Cluster) SetPassword(ctx context.Context, password string) error {
	const iterations = 4096 // Kafka's least
	// One request may change a user only once.
	for i, digest := range []func() hash.Hash{sha256.New, sha512.New} {
		salt := []byte(rand.Text())
		salted, err := pbkdf2.Key(digest, password, salt, iterations, digest().Size())
		if err != nil {
			return err
		}
		request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
		request.Upsertions = []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{Name: User, Mechanism: int8(i + 1), Iterations: iterations, Salt: salt, SaltedPassword: salted}}
		response, err := request.RequestWith(ctx, c.admin)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.Results[0].ErrorCode); err != nil {
			return err
		}
	}
	for _, b := range c.Brokers {
		if !b.Running() {
			continue
		}
		client, err := kgo.NewClient(kgo.SeedBrokers(b.Guarded), kgo.SASL(scram.Auth{User: User, Pass: password}.AsSha512Mechanism()))
		if err != nil {
			return err
		}
		err = localcluster.Until(ctx, func() error { return client.Ping(ctx) })
		if client.Close(); err != nil {
			return err
		}
	}
	return nil
}

// Records reads all that a topic holds, each partition in order.
func (c *Cluster) Records(ctx context.Context, topic string) (records []*kgo.Record, _ error) {
	left, err := c.count(ctx, topic)
	if err != nil {
		return nil, err
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers[0].Open), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	for len(records) < left {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		records = append(records, fetches.Records()...)
	}
	return records, nil
}

func (c *Cluster) count(ctx context.Context, topic string) (records int, _ error) {
	const latest = -1
	err := localcluster.Until(ctx, func() error { // a partition may be between leaders
		partitions, err := partitionsOf(ctx, c.admin, topic)
		if err != nil {
			return err
		}
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
		for _, partition := range partitions {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions,
				kmsg.ListOffsetsRequestTopicPartition{Partition: partition.Partition, CurrentLeaderEpoch: -1, Timestamp: latest})
		}
		response, err := request.RequestWith(ctx, c.admin)
		if err != nil {
			return err
		}
		records = 0
		for _, partition := range response.Topics[0].Partitions {
			records, err = records+int(partition.Offset), errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
		}
		return err
	})
	return records, err
}
