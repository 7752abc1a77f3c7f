package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decree/decree/api"
	"github.com/decree/decree/rm/database"
)

const (
	// minCopies is how many brokers must have an event before the relay deletes it, unless the cluster has only one.
	minCopies = 2
	// listedTopics bounds the failing topics that a diagnosis names.
	listedTopics = 20

	minInSyncSetting = "min.insync.replicas"
)

// kafkaTopic is how a topic is replicated.
type kafkaTopic struct {
	name string
	// brokers counts those that are up, or that the topic's replicas show to exist.
	brokers int
	// replicas and inSync are the fewest that a partition has.
	replicas, inSync int
	// minInSync is 0 if it is not known, or the broker has no such setting.
	minInSync int
	// undescribed is why the settings could not be read.
	undescribed error
}

// describeTopics leaves out the settings where they cannot matter, so a single broker is asked for none.
func (k *kafka) describeTopics(ctx context.Context, brokers int, listed []kmsg.MetadataResponseTopic) ([]kafkaTopic, error) {
	topics := make([]kafkaTopic, len(listed))
	for i, each := range listed {
		t := kafkaTopic{name: *each.Topic, brokers: brokers, replicas: math.MaxInt, inSync: math.MaxInt}
		for _, partition := range each.Partitions {
			t.replicas, t.inSync = min(t.replicas, len(partition.Replicas)), min(t.inSync, len(partition.ISR))
			t.brokers = max(t.brokers, len(partition.Replicas))
		}
		topics[i] = t
	}
	clustered := slices.DeleteFunc(slices.Clone(topics), func(t kafkaTopic) bool { return t.brokers <= 1 })
	described, err := k.readSetting(ctx, clustered, minInSyncSetting)
	for _, resource := range described {
		if at := slices.IndexFunc(topics, func(t kafkaTopic) bool { return t.name == resource.ResourceName }); at >= 0 {
			topics[at].minInSync, topics[at].undescribed = number(resource, minInSyncSetting), kerr.ErrorForCode(resource.ErrorCode)
		}
	}
	return topics, err
}

// readSetting asks for one setting of each topic.
func (k *kafka) readSetting(ctx context.Context, topics []kafkaTopic, name string) ([]kmsg.DescribeConfigsResponseResource, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	request := kmsg.NewDescribeConfigsRequest()
	for _, t := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: []string{name}})
	}
	response, err := askAny(ctx, k.batched, request, (*kmsg.DescribeConfigsRequest).RequestWith)
	if err != nil {
		return nil, err
	}
	return response.Resources, nil
}

func setting(of kmsg.DescribeConfigsResponseResource, name string) string {
	for _, config := range of.Configs {
		if config.Name == name && config.Value != nil {
			return *config.Value
		}
	}
	return ""
}

func number(of kmsg.DescribeConfigsResponseResource, name string) int {
	n, _ := strconv.Atoi(setting(of, name)) // 0 stands for a setting that is not there
	return n
}

// risk tells how one broker could lose what the topic has acknowledged, and the fix. Both are empty if none is known.
func (t kafkaTopic) risk() (detail, fix string) {
	raise := fmt.Sprintf("kafka-configs.sh --bootstrap-server BROKER --alter --topic %s --add-config %s=%d", t.name, minInSyncSetting, minCopies)
	switch {
	case t.brokers == 1:
	case t.replicas < minCopies:
		return "the topic " + t.name + " has one replica in a cluster, so acknowledged events are lost with one broker",
			fmt.Sprintf("give each partition %d replicas with kafka-reassign-partitions.sh; then %s", min(t.brokers, 3), raise)
	case t.minInSync == 1:
		return "the topic " + t.name + " has " + minInSyncSetting + "=1, so an acknowledged event may be on one broker alone", raise
	case t.undescribed != nil && t.inSync < minCopies:
		return "the topic " + t.name + " has one replica in sync, and its " + minInSyncSetting + " cannot be read", "start its other brokers"
	}
	return "", ""
}

// finding fails for settings that cannot be read too, though a running relay then goes by the replicas that are in sync.
func (t kafkaTopic) finding() *api.Finding {
	detail, fix := t.risk()
	if detail == "" && t.undescribed != nil {
		detail = fmt.Sprintf("Kafka does not tell the %s of the topic %s: %v", minInSyncSetting, t.name, t.undescribed)
		if errors.Is(t.undescribed, kerr.TopicAuthorizationFailed) {
			fix = "kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:USER --operation DescribeConfigs --topic " + t.name
		}
	}
	return database.Finding("replicas", detail == "", detail, fix)
}

// diagnose checks each topic that events may go to, and what the brokers would make of one that is not there yet.
func (k *kafka) diagnose(ctx context.Context) (findings []*api.Finding) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	metadata, err := askAny(ctx, k.batched, kmsg.NewMetadataRequest(), (*kmsg.MetadataRequest).RequestWith)
	var topics []kafkaTopic
	if err == nil {
		ours := k.topic.pattern()
		topics, err = k.describeTopics(ctx, len(metadata.Brokers), slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.IsInternal || len(t.Partitions) == 0 || !ours.MatchString(*t.Topic)
		}))
	}
	if err != nil {
		return []*api.Finding{database.Finding("replicas", false, "Kafka does not describe its topics: "+err.Error(), "")}
	}
	slices.SortFunc(topics, func(a, b kafkaTopic) int { return cmp.Compare(a.name, b.name) })
	for _, t := range topics {
		if finding := t.finding(); !finding.GetOk() && len(findings) < listedTopics {
			findings = append(findings, finding)
		}
	}
	switch {
	case len(findings) > 0:
	case len(metadata.Brokers) == 1:
		findings = append(findings, database.Finding("replicas", true, "Kafka has one broker, and events last as long as its disk", ""))
	case len(topics) == 0:
		findings = append(findings, database.Finding("replicas", true, "no topic is there yet; the relay checks each before it sends to it", ""))
	default:
		findings = append(findings, database.Finding("replicas", true, fmt.Sprintf("each topic keeps an event on %d brokers or more", minCopies), ""))
	}
	if len(metadata.Brokers) > 1 && (len(topics) == 0 || !k.topic.fixed()) {
		findings = append(findings, k.diagnoseAutoCreation(ctx, metadata.Brokers[0].NodeID, len(topics) == 0)...)
	}
	return append(findings, k.diagnoseCompaction(ctx, topics)...)
}

// diagnoseAutoCreation fails only if the relay would depend on it from its first event. Nothing is lost either way,
// since a topic is checked when it appears; so an account that may not read a broker's settings needs no more rights.
func (k *kafka) diagnoseAutoCreation(ctx context.Context, broker int32, needed bool) []*api.Finding {
	const enabled, replicas = "auto.create.topics.enable", "default.replication.factor"
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker,
		ResourceName: fmt.Sprint(broker), ConfigNames: []string{enabled, replicas, minInSyncSetting}}}
	response, err := request.RequestWith(ctx, k.batched.Broker(int(broker)))
	if err != nil || len(response.Resources) == 0 {
		return nil
	}
	defaults := response.Resources[0]
	if setting(defaults, enabled) != "true" || number(defaults, replicas) != 1 && number(defaults, minInSyncSetting) != 1 {
		return nil
	}
	finding := database.Finding("new topics", !needed, fmt.Sprintf("the brokers create a missing topic with %s=%s and %s=%s, and the relay would hold its events back",
		replicas, setting(defaults, replicas), minInSyncSetting, setting(defaults, minInSyncSetting)), "")
	finding.Mend = fmt.Sprintf("create each topic first: kafka-topics.sh --bootstrap-server BROKER --create --topic %s --replication-factor 3 --config %s=%d; or set %s=3 and %[2]s=%[3]d on the brokers",
		k.topic, minInSyncSetting, minCopies, replicas)
	return []*api.Finding{finding}
}
