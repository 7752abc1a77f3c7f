package api

// StateHeld is the state of a Transaction that waits for an operator: a fail-over
// has brought a branch of it back, and the cluster has forgotten its outcome.
const StateHeld = "held"
