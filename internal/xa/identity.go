package xa

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/decree/decree/api"
)

// IdentityQuery returns the query of api.Resource.identity_query.
//
// A PostgreSQL standby shares its primary's identifier but lags behind it, so
// it gets another identity. MariaDB has no id that stays with its data, so for
// it and for MySQL a node stores a random one in the database. A MySQL connection
// that would keep its branch after the prepare gets another identity too.
func IdentityQuery(database api.Database) string {
	if database == api.Database_mysql {
		return "SELECT CONCAT(identity, '/', DATABASE() /*!80029 , IF(@@xa_detach_on_prepare, '', '/xa_detach_on_prepare=OFF') */), " +
			"CURRENT_USER() FROM decree_identity"
	}
	return "SELECT concat(system_identifier, '/', d.oid, CASE WHEN pg_is_in_recovery() THEN '/standby' END), current_user::text " +
		"FROM pg_control_system(), pg_database d WHERE d.datname = current_database()"
}

// Admit tells why the cluster could not finish a branch on a connection, given
// the two columns of the identity query there.
func Admit(resource *api.Resource, identity, role string) error {
	if identity != resource.GetIdentity() {
		return fmt.Errorf("the connection is to another database (%.80s) than the nodes know as %s (%s)",
			identity, resource.GetName(), resource.GetIdentity())
	}
	if only := resource.GetRole(); only != "" && only != role {
		return fmt.Errorf("the nodes reach %s as the role %q, which cannot finish what %.80q prepares; "+
			"connect as that role, or make it a superuser", resource.GetName(), only, role)
	}
	return nil
}

var mysqlError = regexp.MustCompile(`\bError (\d+) \((\w{5})\): `)

// ErrorCodes returns the SQLSTATE of a database's error, and MySQL's number for
// it. Both are empty for an error that is not the server's. MySQL's driver
// tells them only through its own type or its text, and the SDK links no driver.
func ErrorCodes(err error) (state, number string) {
	type stateError interface {
		error
		SQLState() string
	}
	if server, ok := errors.AsType[stateError](err); ok {
		return server.SQLState(), ""
	}
	if match := mysqlError.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return match[2], match[1]
	}
	return "", ""
}
