# Prometheus alert rules for Decree; docs/monitoring.md explains the metrics.
#
# Scrape every node, with one job for each cluster. Only DecreeNodeNotScraped
# depends on the job's name. Each node reports on the whole cluster, so the
# rules aggregate: one that is cut off must not speak for the others.
groups:
  - name: decree
    rules:
      - alert: DecreeNoLeader
        expr: max by (job, group) (decree_group_has_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has no leader"
          description: It has probably lost its majority, and what is prepared keeps its locks. See decree status.

      - alert: DecreeInDoubt
        expr: max by (job, participant) (decree_in_doubt_oldest_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A transaction has been in doubt at {{ $labels.participant }} for {{ $value | humanizeDuration }}"
          description: It holds its locks. decree txns says whom it waits for.

      - alert: DecreeHeuristicOutcome
        expr: max by (job) (decree_heuristics) > 0
        labels: {severity: critical}
        annotations:
          summary: A branch was lost in a fail-over, or finished by hand against its outcome
          description: The databases disagree. decree txns names the branch; fix the data, and dismiss it.

      - alert: DecreeBranchHeld
        expr: max by (job, resource) (decree_held_branches) > 0
        labels: {severity: critical}
        annotations:
          summary: "A fail-over of {{ $labels.resource }} has brought back a branch whose outcome is forgotten"
          description: It holds its locks. decree txns names it; find its outcome, and run decree heuristic commit or rollback.

      - alert: DecreeFull
        expr: max by (job, group) (decree_group_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} is full"
          description: It refuses new data, and still takes outcomes, deletes and reads. decree status says whether its quota or the disks ran out.

      - alert: DecreeQuotaFilling
        expr: max by (job, group) (decree_group_used_bytes / decree_group_quota_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has used {{ $value | humanizePercentage }} of its quota"
          description: Run decree config set quota. Or delete keys from a shard, or shorten name-retention for the coordinator.

      - alert: DecreeQuotaRunningOut
        expr: min by (job, group) (decree_group_left_seconds) < 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} reaches its quota in {{ $value | humanizeDuration }} at the present rate"
          description: Run decree config set quota. Or delete keys from a shard, or shorten name-retention for the coordinator.

      - alert: DecreeDiskShort
        expr: min by (job, node) (decree_disk_free_bytes - decree_disk_reserve_bytes) < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has less free disk than its reserve"
          description: A group refuses new data once most of its nodes do, and a node stops when its disk is full. Add disk, or delete data.

      - alert: DecreeDiskFilling
        expr: min by (job, node) (decree_disk_free_bytes / decree_disk_reserve_bytes) < 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The free disk of {{ $labels.node }} is down to {{ $value | humanize }} times its reserve"
          description: Add disk, delete keys, or shorten name-retention.

      - alert: DecreeDiskRunningOut
        expr: min by (job, node) (decree_disk_left_seconds) < 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is short of disk in {{ $value | humanizeDuration }} at the present rate"
          description: Add disk, delete keys, or shorten name-retention.

      - alert: DecreeNodeNotScraped
        expr: up{job=~"decree.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          description: The node is down, or it refuses Prometheus's token or certificate.

      - alert: DecreeNodeUnreachable
        expr: min by (job, node) (decree_node_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Some node does not reach {{ $labels.node }}"
          description: One more failure may cost a majority. See decree status.

      - alert: DecreeNodeNotReady
        expr: decree_ready == 0 or decree_survey_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but does not serve"
          description: It is cut off, overloaded, or waiting for its peers. Its /ready and its log say which.

      - alert: DecreeFrequentElections
        expr: max by (job, group) (decree_elections_total) - max by (job, group) (decree_elections_total offset 15m) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} keeps electing leaders"
          description: Look for a slow disk, a lossy network or a starved CPU, or raise --election-timeout.

      - alert: DecreeFollowerLags
        expr: min by (job, group, node) (decree_replica_lag_entries) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is {{ $value }} entries behind in {{ $labels.group }}"
          description: Until it has caught up, the loss of another node stalls the group.

      - alert: DecreeSlowSync
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(decree_sync_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} takes {{ $value | humanizeDuration }} to sync"
          description: Every commit waits for a sync on a majority.

      - alert: DecreeDataDamaged
        expr: time() - decree_damage_timestamp_seconds < 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found its data damaged, and repaired it from its peers"
          description: Its log has the cause. Check its disk and its memory.

      - alert: DecreeReplicasDiffer
        expr: sum by (job) (increase(decree_mismatches_total[2h])) > 0
        labels: {severity: critical}
        annotations:
          summary: The replicas of a group have had different states
          description: One that differs from a majority repairs itself. The nodes' logs name the group.

      - alert: DecreeSlowCommits
        expr: histogram_quantile(0.99, sum by (job, le) (rate(decree_call_seconds_bucket{call=~"write|commit"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in 100 takes {{ $value | humanizeDuration }} or more"
          description: decree_phase_seconds tells a wait for locks (prepare) from a slow coordinator (decide).

      - alert: DecreeUnknownOutcomes
        expr: >
          sum by (job) (rate(decree_outcomes_total{outcome="unknown"}[5m]))
          / sum by (job) (rate(decree_outcomes_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests end with no known outcome"
          description: The label cause of decree_outcomes_total says why.

      - alert: DecreeRefusingCalls
        expr: sum by (job, instance) (rate(decree_call_errors_total{code="ResourceExhausted"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses calls for lack of room"
          description: It has too many under way, or the coordinator is full.

      - alert: DecreeResourceDown
        expr: max by (job, resource) (decree_resource_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No node reaches the database {{ $labels.resource }}"
          description: What is prepared there cannot be recovered meanwhile. See decree doctor.

      - alert: DecreeSagaStuck
        expr: max by (job) (decree_sagas{state="stuck"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sagas are stuck: {{ $value }}"
          description: See decree saga list --state stuck, or the dashboard.

      - alert: DecreeCertificateExpires
        expr: (decree_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 24 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"
          description: Renew it with decree-node certs, and copy its two files. That needs no restart.

      - alert: DecreeRelayBehind
        expr: max by (job, relay) (decree_relay_oldest_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest event of the relay {{ $labels.relay }} has waited {{ $value | humanizeDuration }}"
          description: Its sink is slow or down, an event keeps failing, or, for "(none)", no relay drains the shards. See decree outbox list.

      - alert: DecreeRelayFailing
        expr: max by (job, relay) (decree_relay_up) == 0 or max by (job, relay) (decree_relay_failing_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The relay {{ $labels.relay }} cannot deliver"
          description: decree outbox list says why. Mend the sink and retry, or move the event to the dead letters.

      - alert: DecreeWorkflowParked
        expr: max by (job, type, state) (decree_workflow_runs{state=~"stuck|diverged"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.type }} are {{ $labels.state }}: {{ $value }}"
          description: See decree workflow list --state stuck, or --state diverged, or the dashboard.

      - alert: DecreeWorkflowNotTaken
        expr: max by (job, type) (decree_workflow_stalled_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker has taken a waiting run of {{ $labels.type }} for {{ $value | humanizeDuration }}"
          description: None serves that type, or all have their MaxRuns. See decree workflow status.

      - alert: DecreeWorkflowCompensating
        expr: >-
          max by (job, type) (rate(decree_workflow_runs_ended_total{state="compensated"}[15m]))
          > 0.25 * max by (job, type) (sum without (state) (rate(decree_workflow_runs_ended_total[15m])))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the runs of {{ $labels.type }} end compensated"
          description: decree workflow list --state compensated --newer-than 1h says why.

      # Leave out the types that are meant to last, as in {type!="subscription"}.
      - alert: DecreeWorkflowOld
        expr: max by (job, type) (decree_workflow_oldest_seconds) > 7 * 24 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.type }} has been under way for {{ $value | humanizeDuration }}"
          description: See decree workflow list --state running --older-than 168h.
