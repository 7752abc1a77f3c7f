package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// replicated is a shop whose databases wait for a standby. The forms take turns in it, since they cut its links.
type replicated struct {
	*shop
	postgres, mysql dbtest.Pair
}

func TestSynchronousStandbys(t *testing.T) {
	clustertest.Parallel(t)
	s := replicated{postgres: dbtest.OwnPair(t, api.Database_postgres, localdb.Synchronous), mysql: dbtest.OwnPair(t, api.Database_mysql, localdb.Synchronous)}
	s.shop = openShop(t, 1, s.postgres.Database(t), s.mysql.Database(t))
	for _, f := range forms {
		t.Run(f.name, func(t *testing.T) {
			d := s.launch(t, f)
			t.Run("transfers", func(t *testing.T) { s.transfers(t, d) })
			t.Run("cancelled-in-postgres", func(t *testing.T) { s.cancelledWait(t, d, s.postgres) })
			if strings.Contains(s.billing.Value(t, "SELECT VERSION()"), "MariaDB") { // MySQL's wait cannot be cancelled
				t.Run("cancelled-in-mariadb", func(t *testing.T) { s.cancelledWait(t, d, s.mysql) })
				t.Run("timed-out-in-mariadb", func(t *testing.T) { s.timedOutWait(t, d) })
			}
		})
	}
}

func (s replicated) transfers(t *testing.T, d *driver) {
	t.Helper()
	id, moved := s.account(t, 1000), int64(0)
	for _, via := range d.vias(t) {
		for _, amount := range []int64{0, 30} { // the first changes nothing in MariaDB
			d.do(t, "transfer", fields{"via": via, "id": id, "amount": fmt.Sprint(amount)}).commits(t)
			moved += amount
		}
	}
	s.expectBalances(t, id, 1000-moved, 1000+moved)
}

// cancelledWait has the prepare succeed, though only the primary has it. A fail-over would split a commit.
func (s replicated) cancelledWait(t *testing.T, d *driver, pair dbtest.Pair) {
	t.Helper()
	id := s.account(t, 100)
	command := d.transfer(t, "", id, "")
	command["timeout_ms"] = 1500
	pair.Silence()
	stop := pair.Watchdog(t)
	r := d.do(t, "transfer", command)
	stop()
	pair.Heal()
	r.check(t, r.is("aborted") || r.is("unknown"), "no commit, since the standby lacks the prepare") // the abort may come too late to be heard
	s.awaitPrepared(t, 0)
	s.expectBalances(t, id, 100, 100)
}

// timedOutWait needs the SDK to send no KILL, which would also end the wait of other applications' commits.
func (s replicated) timedOutWait(t *testing.T, d *driver) {
	t.Helper()
	const unacknowledged = "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'Rpl_semi_sync_master_no_tx'"
	id := s.account(t, 100)
	before := s.billing.Value(t, unacknowledged)
	command := d.transfer(t, "", id, "")
	command["timeout_ms"] = 1000
	s.mysql.Silence()
	r := d.do(t, "transfer", command)
	s.mysql.Heal()
	r.check(t, r.is("aborted"), "an abort at the time-out")
	s.expectBalances(t, id, 100, 100)
	if after := s.billing.Value(t, unacknowledged); after != before {
		t.Errorf("the commits without an acknowledgement have gone from %s to %s", before, after)
	}
}
