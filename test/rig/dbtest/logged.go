package dbtest

import (
	"fmt"

	"github.com/decree/decree/internal/local/localdb"
)

// LoggedURL is the database's URL as decree resource add takes it. reference is such as password_file=NAME.
func (db Database) LoggedURL(reference string) string {
	return fmt.Sprintf("%s://%s@%s/%s?%s", db.Kind, localdb.Admin, db.Server.Address, db.Name, reference)
}
