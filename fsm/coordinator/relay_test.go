package coordinator

import (
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

func TestANameAndAnOutboxHaveOneRelay(t *testing.T) {
	twin := fsmtest.New(t, New, &wire.Plan{Quota: 1 << 20})
	add := func(name, table string) *wire.Command {
		return &wire.Command{Kind: &wire.Command_AddRelay{AddRelay: &wire.RelayPlan{Name: name, Resource: "db", Table: table}}}
	}
	remove := &wire.Command{Kind: &wire.Command_RemoveRelay{RemoveRelay: "b"}}
	expect := func(command *wire.Command, want string, relays int) {
		t.Helper()
		got := twin.Apply(command).GetCoordinator().GetObjection()
		if !strings.Contains(got, want) || want == "" && got != "" || len(twin.Machine.Relays()) != relays {
			t.Fatalf("%v gave %q and left %v; want %q and %d relays", command, got, twin.Machine.Relays(), want, relays)
		}
	}
	expect(add("b", "one"), "", 1)
	expect(add("b", "one"), "", 1)
	expect(add("b", "two"), "exists with other settings", 1)
	expect(add("a", "one"), "drains that outbox already", 1)
	expect(add("a", "two"), "", 2)
	expect(remove, "", 1)
	expect(remove, "has no relay", 1)
	for i := 2; i <= api.MaxRelays; i++ {
		expect(add(fmt.Sprint(i), fmt.Sprint(i)), "", i)
	}
	expect(add("b", "one"), "the limit", api.MaxRelays)
	expect(add("a", "two"), "", api.MaxRelays)
}
