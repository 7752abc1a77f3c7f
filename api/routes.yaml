# The HTTP route of each method in decree.proto and cluster.proto. Those that take
# documents as their bodies, of sagas and workflows, are in internal/transport/server/documents.go.
type: google.api.Service
config_version: 3
http:
  rules:
    - {selector: decree.v1.Decree.Execute, post: /v1/txn, body: "*"}
    - {selector: decree.v1.Decree.TakeSnapshot, post: /v1/snapshot, body: "*"}
    - {selector: decree.v1.Decree.KeepSnapshot, post: /v1/snapshot/keep, body: "*"}
    - {selector: decree.v1.Decree.HoldCommits, post: /v1/snapshot/hold, body: "*"}
    - {selector: decree.v1.Decree.ReleaseCommits, post: /v1/snapshot/release, body: "*"}
    - {selector: decree.v1.Decree.Lock, post: /v1/lock, body: "*"}
    - {selector: decree.v1.Decree.Begin, post: /v1/begin, body: "*"}
    - {selector: decree.v1.Decree.Prepare, post: /v1/prepare, body: "*"}
    - {selector: decree.v1.Decree.Try, post: /v1/try, body: "*"}
    - {selector: decree.v1.Decree.Renew, post: /v1/renew, body: "*"}
    - {selector: decree.v1.Decree.Commit, post: /v1/commit, body: "*"}
    - {selector: decree.v1.Decree.Abort, post: /v1/abort, body: "*"}
    - {selector: decree.v1.Decree.GetResource, get: /v1/resource}
    - {selector: decree.v1.Decree.Enlist, post: /v1/enlist, body: "*"}
    - {selector: decree.v1.Decree.Diagnose, get: /v1/doctor}
    - {selector: decree.v1.Decree.DismissHeuristics, post: /v1/heuristic/dismiss, body: "*"}
    - {selector: decree.v1.Decree.FinishHeld, post: /v1/heuristic/finish, body: "*"}
    - {selector: decree.v1.Decree.ForgetResource, post: /v1/resource/forget, body: "*"}
    - {selector: decree.v1.Decree.GetWorkflowHistory, get: /v1/workflow/history}
    - {selector: decree.v1.Decree.SummarizeWorkflows, get: /v1/workflow/summary}
    - {selector: decree.v1.Decree.SetSchedule, post: /v1/schedule/set, body: "*"}
    - {selector: decree.v1.Decree.RemoveSchedule, post: /v1/schedule/remove, body: "*"}
    - {selector: decree.v1.Decree.ListSchedules, get: /v1/schedule/list}
    - {selector: decree.v1.Decree.PollWorkflows, post: /v1/workflow/poll, body: "*"}
    - {selector: decree.v1.Decree.RenewWorkflows, post: /v1/workflow/renew, body: "*"}
    - {selector: decree.v1.Decree.RecordWorkflows, post: /v1/workflow/record, body: "*"}
    - {selector: decree.v1.Decree.FinishTransaction, post: /v1/finish, body: "*"}
    - {selector: decree.v1.Decree.AddRelay, post: /v1/outbox/add, body: "*"}
    - {selector: decree.v1.Decree.RemoveRelay, post: /v1/outbox/remove, body: "*"}
    - {selector: decree.v1.Decree.ListRelays, get: /v1/outbox/list}
    - {selector: decree.v1.Decree.RetryEvents, post: /v1/outbox/retry, body: "*"}
    - {selector: decree.v1.Decree.DeadLetterEvent, post: /v1/outbox/dead-letter, body: "*"}
    - {selector: decree.v1.Decree.GetOutcome, get: /v1/outcome}
    - {selector: decree.v1.Decree.ListTransactions, get: /v1/txns}
    - {selector: decree.v1.Decree.GetStatus, get: /v1/status}
    - {selector: decree.v1.Decree.Locate, get: /v1/locate}
    - {selector: decree.v1.Decree.GetClock, get: /v1/clock}
    - {selector: decree.v1.Cluster.ListMembers, get: /v1/member/list}
    - {selector: decree.v1.Cluster.AddMember, post: /v1/member/add, body: "*"}
    - {selector: decree.v1.Cluster.RemoveMember, post: /v1/member/remove, body: "*"}
    - {selector: decree.v1.Cluster.ReplaceMember, post: /v1/member/replace, body: "*"}
    - {selector: decree.v1.Cluster.ListShards, get: /v1/shard/list}
    - {selector: decree.v1.Cluster.ResizeShards, post: /v1/shard/resize, body: "*"}
    - {selector: decree.v1.Cluster.GetConfig, get: /v1/config/get}
    - {selector: decree.v1.Cluster.SetConfig, post: /v1/config/set, body: "*"}
    - {selector: decree.v1.Cluster.ListResources, get: /v1/resource/list}
    - {selector: decree.v1.Cluster.AddResource, post: /v1/resource/add, body: "*"}
    - {selector: decree.v1.Cluster.SetResource, post: /v1/resource/set, body: "*"}
    - {selector: decree.v1.Cluster.ListServices, get: /v1/service/list}
    - {selector: decree.v1.Cluster.AllowService, post: /v1/service/allow, body: "*"}
    - {selector: decree.v1.Cluster.DenyService, post: /v1/service/deny, body: "*"}
