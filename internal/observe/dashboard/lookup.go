package dashboard

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"unicode"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/observe/monitor"
)

type lookup struct {
	// Name is the spelling that the rest is about.
	Name        string    `json:"name"`
	Transaction message   `json:"transaction"`
	Saga        *api.Saga `json:"saga"`
	Run         *run      `json:"run"`
	RunUnknown  bool      `json:"run_unknown"`
	// UnderWay is what is open or in doubt under the name, however far down the whole list.
	UnderWay []message `json:"under_way"`
	Recalled bool      `json:"recalled"`
}

func lookupOf(r *http.Request, m *monitor.Monitor) (*lookup, error) {
	pasted := r.URL.Query().Get("name")
	trimmed := strings.TrimFunc(pasted, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	err := api.ValidateName(trimmed)
	if pasted == "" {
		err = errors.New("give a name")
	}
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	var survey *monitor.Survey
	var l *lookup
	var calls errgroup.Group
	calls.Go(func() (err error) { survey, err = m.Survey(); return err })
	calls.Go(func() (err error) { l, err = find(r.Context(), m, pasted, trimmed); return err })
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	for _, t := range survey.Transactions.GetTransactions() {
		named := t.GetName() == l.Name || t.GetId() == l.Name || strings.HasPrefix(t.GetId(), l.Name+".")
		if named && len(l.UnderWay) < maxTransactions {
			l.UnderWay = append(l.UnderWay, message{t})
		}
	}
	return l, nil
}

// find tries the text as it came first, since a name may well end in a space.
func find(ctx context.Context, m *monitor.Monitor, pasted, trimmed string) (*lookup, error) {
	name := pasted
	if _, notID := service.ParseListed(trimmed); notID == nil || api.ValidateName(pasted) != nil && trimmed != "" {
		name = trimmed
	}
	named, recalled, err := m.Lookup(ctx, name)
	if err == nil && !named.Found() && trimmed != name && trimmed != "" {
		name = trimmed
		named, recalled, err = m.Lookup(ctx, name)
	}
	return &lookup{name, message{named.Transaction}, named.Saga, runOf(named.Run), named.RunUnknown, []message{}, recalled}, err
}
