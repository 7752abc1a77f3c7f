package api

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
)

// CallOp is what a call asks of a service.
type CallOp string

// The values of a call's query parameter "op".
const (
	OpAction     CallOp = "action"
	OpCompensate CallOp = "compensate"
	OpCallback   CallOp = "callback"
	OpTry        CallOp = "try"
	OpConfirm    CallOp = "confirm"
	OpCancel     CallOp = "cancel"
)

// RefusalHeader, set to FinalRefusal on a 409, says that no request for this action has taken effect, or ever will.
const (
	RefusalHeader = "Decree-Refusal"
	FinalRefusal  = "final"
)

// AgeHeader gives a retry or a compensation the seconds, in cluster time, since its action's first try.
const AgeHeader = "Decree-Age"

// SignatureHeader carries a call's Signature, if the node has a key.
const SignatureHeader = "Decree-Signature"

// Signature vouches for a call's path, query and body, and for the headers of an event, at a Unix time.
func Signature(key []byte, unix int64, pathAndQuery string, header http.Header, body []byte) string {
	mac, h := hmac.New(sha256.New, key), CloudEventHeaders
	fmt.Fprintf(mac, "%d\n%s\n%s\n%s\n%s\n%s\n%s", unix, pathAndQuery,
		header.Get(h.ID), header.Get(h.AggregateType), header.Get(h.AggregateID), header.Get(h.Type), body)
	return fmt.Sprintf("t=%d,v1=%x", unix, mac.Sum(nil))
}
