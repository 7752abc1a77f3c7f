package callout

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/decree/decree/api"
)

// ownHeaders frame a request, or tell a service which call it is.
var ownHeaders = []string{"Connection", "Content-Encoding", "Content-Length", "Expect", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	"Idempotency-Key", api.AgeHeader, api.SignatureHeader, "Traceparent"}

// checkSettable tells why a header would not arrive as it is given, or would make a call pass for another.
func checkSettable(name, value string) error {
	switch {
	case slices.Contains(ownHeaders, name) || strings.HasPrefix(name, "Ce-"):
		return fmt.Errorf("%s is the node's to set", name)
	case name == "Host" && (value == "" || !httpguts.ValidHostHeader(value)):
		return errors.New("the value of Host is not HOST or HOST:PORT")
	}
	return nil
}

// CheckHeader tells why a saga's step may not send a header.
func CheckHeader(name, value string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return fmt.Errorf("%.40q is not a header's name", name)
	}
	switch name = http.CanonicalHeaderKey(name); {
	case name == "Host":
		return errors.New("a step's Host would lead past the allowed hosts; use the nodes' --service-header")
	case name == "Authorization" || name == "Proxy-Authorization" || name == "Cookie" || name == "X-Api-Key":
		return fmt.Errorf("%s is a secret, which the log would store; use the nodes' --service-header", name)
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("the value of %s has a line break or another control character", name)
	}
	return checkSettable(name, value)
}
