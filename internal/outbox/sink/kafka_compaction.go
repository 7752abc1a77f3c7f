package sink

import (
	"context"
	"fmt"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/rm/database"
)

// diagnoseCompaction finds the topics that keep only an aggregate's last event. That may be what their consumers
// want, so a running relay goes on, as it does for a stream's retention. A policy that cannot be read passes.
func (k *kafka) diagnoseCompaction(ctx context.Context, topics []kafkaTopic) (findings []*api.Finding) {
	const policySetting = "cleanup.policy"
	described, _ := k.readSetting(ctx, topics, policySetting) // where a cluster must tell, the check of replicas says so
	for _, topic := range described {
		if policy := setting(topic, policySetting); strings.Contains(policy, "compact") && len(findings) < listedTopics {
			findings = append(findings, database.Finding("retention", false,
				fmt.Sprintf("the topic %s has %s=%s, so it drops all but an aggregate's last event, read or not", topic.ResourceName, policySetting, policy),
				fmt.Sprintf("kafka-configs.sh --bootstrap-server BROKER --alter --topic %s --add-config %s=delete", topic.ResourceName, policySetting)))
		}
	}
	return findings
}
