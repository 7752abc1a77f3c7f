package barrier

import (
	"bytes"
	"crypto/hmac"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/api"
)

const (
	maxIDBytes = 128
	// maxCallBytes holds a callback, which has every step's result.
	maxCallBytes = 8 << 20
	// signatureLife allows for clocks that differ. Within it, a replay is a duplicate like any other.
	signatureLife = 5 * time.Minute
)

// Call is one request from the cluster.
type Call struct {
	// GID and Branch are the same for an action and its compensation, and for a try and what follows it.
	GID, Branch string
	Op          api.CallOp
	Payload     []byte
	// Age is how long ago the action was first tried, if this is a retry or a compensation.
	Age time.Duration
}

// opens reports whether the call is the first of its branch.
func (c Call) opens() bool {
	return c.Op == api.OpAction || c.Op == api.OpTry || c.Op == api.OpCallback
}

func (c Call) check() error {
	if c.GID == "" || c.Branch == "" || len(c.GID) > maxIDBytes || len(c.Branch) > maxIDBytes {
		return fmt.Errorf("a call needs a gid and a branch_id, of at most %d bytes each", maxIDBytes)
	}
	if !c.opens() && c.Op != api.OpCompensate && c.Op != api.OpConfirm && c.Op != api.OpCancel {
		return fmt.Errorf("the op %.20q is none of action, compensate, callback, try, confirm and cancel", c.Op)
	}
	return nil
}

// CallOf reads a request.
func CallOf(r *http.Request) (Call, error) {
	query := r.URL.Query()
	payload, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxCallBytes))
	seconds, _ := strconv.ParseUint(r.Header.Get(api.AgeHeader), 10, 32) // a first try has none
	call := Call{query.Get("gid"), query.Get("branch_id"), api.CallOp(query.Get("op")), payload, time.Duration(seconds) * time.Second}
	return call, errors.Join(err, call.check())
}

// Reply answers a call with what [Barrier.Do] returned.
func Reply(w http.ResponseWriter, result []byte, err error) {
	switch {
	case errors.Is(err, ErrRefused):
		if errors.As(err, new(recorded)) {
			w.Header().Set(api.RefusalHeader, api.FinalRefusal)
		}
		http.Error(w, err.Error(), http.StatusConflict)
	case errors.Is(err, ErrWorking):
		http.Error(w, err.Error(), http.StatusTooEarly)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(result) // if it is lost, the cluster calls again
	}
}

// Handle is CallOf, Do and Reply.
func (b *Barrier) Handle(handle Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call, err := CallOf(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		result, err := b.Do(r.Context(), call, handle)
		Reply(w, result, err)
	})
}

// Signed lets through only calls that a node signed, lately, with the key in its --service-key-file.
func Signed(key []byte, next http.Handler) http.Handler {
	key = bytes.TrimSpace(key)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signature := r.Header.Get(api.SignatureHeader)
		var unix int64
		_, headerErr := fmt.Sscanf(signature, "t=%d,", &unix)
		body, bodyErr := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCallBytes))
		if len(key) == 0 || headerErr != nil || bodyErr != nil || time.Since(time.Unix(unix, 0)).Abs() > signatureLife ||
			!includes(signature, api.Signature(key, unix, r.RequestURI, r.Header, body)) {
			http.Error(w, "the call is not signed with this service's key, or is too old", http.StatusUnauthorized)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

// includes passes over other fields, so that a node may add those of another key or scheme.
func includes(signature, wanted string) bool {
	_, wanted, _ = strings.Cut(wanted, ",")
	return slices.ContainsFunc(strings.Split(signature, ","), func(field string) bool { return hmac.Equal([]byte(field), []byte(wanted)) })
}
