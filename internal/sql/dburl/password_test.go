package dburl

import "testing"

// The rest of such a password would become the host and the database, which errors show.
func TestAPasswordWithAnAtSignBeforeASeparatorIsRefused(t *testing.T) {
	for _, address := range []string{"postgres://u:p@SEC/RET@h/db", "mysql://u:p@SEC/RET@h/db", "postgres://u:p@SEC?RET=@h/db"} {
		if db, err := Open(address); err == nil {
			t.Errorf("%s is accepted", address)
			_ = db.Close() // it has not connected
		}
	}
}
